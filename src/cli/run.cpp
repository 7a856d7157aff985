#include <algorithm>

#include "base/os/line_editor.h"
#include "base/os/process.h"
#include "base/os/terminal.h"
#include "cli/chat_commands.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/dialogue.h"
#include "cli/flag_values.h"
#include "cli/image_files.h"
#include "cli/input.h"
#include "cli/line_reader.h"
#include "cli/loading.h"
#include "cli/typed_message.h"

namespace suri::cli {
namespace {

void note_error(const Error& error) { note(std::string("suri: error: ") + error.what()); }

/// Answers or obeys `message`. False if it ends the chat.
bool take_turn(Dialogue& dialogue, const TypedMessage& message) {
  const std::optional<TypedCommand> command = as_command(message.text);
  if (command && !message.is_quoted) return obey(*command, dialogue);
  if (message.text.find_first_not_of(" \t\n") == std::string::npos) return true;
  dialogue.answer(message.text);
  return !dialogue.arguments.chat.single_turn;
}

void chat_on_terminal(Dialogue& dialogue, const std::optional<std::string>& opening) {
  os::catch_ctrl_c();
  note("Ctrl-C stops a reply, Ctrl-D leaves, /help lists commands, \\ continues a line.");
  if (dialogue.model.vocabulary().can_see())
    note("/image FILE adds a picture to your next message.");
  if (opening) dialogue.answer(*opening);
  os::LineEditor editor(
      dialogue.arguments.chat.color.value_or(!os::environment_variable("NO_COLOR")));
  while (true) {
    note("");
    const std::optional<TypedMessage> message = read_message(editor);
    try {
      if (!message || !take_turn(dialogue, *message)) return;
    } catch (const Error& error) {
      note_error(error);
    }
  }
}

/// An error ends this chat, since a script must not go on as if it had an answer. A bad
/// /image costs no answer, so it only fails the command at the end.
void chat_on_pipe(Dialogue& dialogue, const std::optional<std::string>& opening) {
  if (opening) dialogue.answer(*opening);
  LineReader reader(TextSource::standard_input());
  bool lacks_image = false;
  while (const std::optional<LineReader::Line> line = reader.next(/*wait=*/true)) {
    try {
      if (!take_turn(dialogue, {line->text})) break;
    } catch (const Error& error) {
      if (as_command(line->text).value_or(TypedCommand()).name != "/image") throw;
      note_error(error);
      lacks_image = true;
    }
  }
  if (lacks_image) throw Error("the chat went on without a picture that /image named");
}

/// The words after the model, if there are any.
std::optional<std::string> question_of(const Arguments& arguments) {
  const std::vector<std::string>& words = arguments.chat.question;
  if (words.empty()) return std::nullopt;
  if (std::ranges::count(arguments.input.texts, false, &TextSource::is_file) > 0) {
    throw UsageError("unexpected argument \"" + words.front() +
                     "\"; a text goes in quotes after -p");
  }
  if (words.front().find(' ') == std::string::npos && upper_extension(words.front()) == ".GGUF") {
    throw UsageError("give one model, not both \"" + arguments.model + "\" and \"" + words.front() +
                     "\"");
  }
  std::string question;
  for (const std::string& word : words) question += (question.empty() ? "" : " ") + word;
  return question;
}

/// Blank space at the end of a file is an accident in a message, but may be meant in raw text.
std::string as_message(const std::string& text, const ChatArguments& chat) {
  if (!chat.conversation.value_or(true)) return without_final_newline(text);
  return text.substr(0, text.find_last_not_of(" \t\n") + 1);
}

/// The question or every -p, every -f and piped input, in that order with a blank line between
/// them.
std::optional<std::string> opening_message(const Arguments& arguments) {
  std::optional<std::string> message = question_of(arguments);
  const auto join = [&](const std::string& text) {
    message = (message ? *message + "\n\n" : "") + text;
  };
  const auto append = [&](const std::string& source) {
    const std::string text = as_message(source, arguments.chat);
    if (!text.empty()) join(text);
  };
  const std::vector<TextSource>& texts = arguments.input.texts;
  for (const TextSource& text : texts) {
    if (!text.is_file) join(text.value);
  }
  bool took_pipe = false;
  for (const TextSource& text : texts) {
    if (text.is_file) append(read_input_file(text.value));
    took_pipe |= text.is_standard_input();
  }
  if (!message && !texts.empty()) {
    throw Error((took_pipe ? "standard input" : texts.front().value) + " holds no text");
  }
  if (arguments.chat.interactive || took_pipe) return message;
  append(read_piped_text(message ? Piped::optional : Piped::required).value_or(""));
  if (!message && !os::is_terminal(os::Stream::input)) {
    throw UsageError("there is no prompt and no terminal; add a question, -f FILE or a pipe");
  }
  return message;
}

std::optional<std::string> system_message(const ChatArguments& chat) {
  if (chat.system_file) return as_message(read_text_file(*chat.system_file), chat);
  return chat.system;
}

}  // namespace

void run_command(const Arguments& arguments) {
  if (!arguments.chat.images.empty() && !arguments.load.vision) {
    throw UsageError("--image needs the projector, which --no-mmproj or SURI_VISION leaves out");
  }
  const std::vector<ImageFile> images = read_images(arguments.chat.images);
  const std::optional<std::string> system = system_message(arguments.chat);
  const std::optional<std::string> opening = opening_message(arguments);
  Model model = load_model(arguments.model, arguments.load);
  require_generation(model, arguments.request);
  const bool templated =
      arguments.chat.conversation.value_or(model.vocabulary().has_chat_template());
  if (!templated && !arguments.chat.conversation) {
    note("The model has no chat template, so it continues the text; -cnv chats anyway.");
  }
  Dialogue dialogue(model, Conversation(model, templated, system, arguments.chat), arguments);
  if (opening) {
    dialogue.conversation.attach(images);
  } else {
    dialogue.conversation.attach_checked(images);
  }
  if (opening && (!arguments.chat.interactive || arguments.chat.single_turn)) {
    dialogue.answer(*opening);
  } else if (os::is_terminal(os::Stream::input)) {
    chat_on_terminal(dialogue, opening);
  } else {
    chat_on_pipe(dialogue, opening);
  }
}

}  // namespace suri::cli
