#include "cli/dialogue.h"

#include <utility>

#include "base/error.h"
#include "base/os/terminal.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "cli/settings.h"
#include "cli/word_wrap.h"

namespace suri::cli {
namespace {

/// A terminal gets a reply wrapped at words, and a pipe or a file gets its exact text.
class ReplyPrinter {
 public:
  void push(const std::string& text) {
    if (!text.empty()) ends_line_ = text.back() == '\n';
    print(wraps_ ? wrap_.push(printable(text, "\n\t"), os::terminal_columns()) : text);
  }

  void finish() { print(wrap_.finish() + (ends_line_ ? "" : "\n")); }

 private:
  bool wraps_ = os::is_terminal(os::Stream::output) && os::terminal_columns() > 0;
  bool ends_line_ = false;
  WordWrap wrap_;
};

void report(const Summary& summary) {
  if (summary.reason == FinishReason::context_full) {
    note("The reply stops here because the context is full; -c sets its size.");
  }
  if (!os::is_terminal(os::Stream::errors) || summary.generated_tokens < 2) return;
  note(format("[prompt {:.0f} tokens/s, reply {:.1f} tokens/s]",
              (summary.prompt_tokens - summary.cached_tokens) / summary.prompt_seconds,
              (summary.generated_tokens - 1) / summary.generation_seconds));
}

}  // namespace

Dialogue::Dialogue(Model& model, Conversation conversation, const Arguments& arguments)
    : model(model),
      conversation(std::move(conversation)),
      arguments(arguments),
      settings(request_for(arguments, model.info())) {}

void Dialogue::answer(const std::string& text) {
  Message message = conversation.with_attachments(text);
  Message reply = reply_to(message, settings);
  conversation.add_turn({std::move(message), std::move(reply)});
  conversation.drop_attachments();
  retries_ = 0;
}

void Dialogue::answer_again() {
  std::optional<Conversation::Turn> turn = conversation.take_last_turn();
  if (!turn) throw Error("there is no reply yet to try again");
  Request wanted = settings;
  // The same seed would give the same reply.
  if (wanted.sampling.seed) *wanted.sampling.seed += ++retries_;
  try {
    turn->reply = reply_to(turn->message, wanted);
  } catch (const Error&) {
    conversation.add_turn(std::move(*turn));
    throw;
  }
  conversation.add_turn(std::move(*turn));
}

Message Dialogue::reply_to(const Message& message, const Request& wanted) {
  os::take_ctrl_c();  // one from before this reply
  Generation generation = model.generate(conversation.request_for(message, wanted), os::wake);
  const bool shows_thought = arguments.load.reasoning_format != "deepseek";
  Message reply{"assistant"};
  ReplyPrinter printer;
  std::optional<Summary> summary;
  while (!summary) {
    os::wait_for_wake();
    if (os::take_ctrl_c()) generation.cancel();
    if (const std::optional<Update> update = generation.poll()) {
      std::string content;
      for (const ChatDelta& part : update->parts) {
        (part.kind == ChatDelta::Kind::reasoning ? reply.reasoning : content) += part.text;
      }
      reply.content += content;
      printer.push(shows_thought ? update->text : content);
      summary = update->summary;
    }
  }
  printer.finish();
  check_finished(*summary);
  report(*summary);
  return reply;
}

}  // namespace suri::cli
