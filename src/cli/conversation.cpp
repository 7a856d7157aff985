#include "cli/conversation.h"

#include <utility>

#include "base/error.h"
#include "cli/console.h"
#include "suri/fitting.h"

namespace suri::cli {

Conversation::Conversation(const Model& model, bool templated, std::optional<std::string> system,
                           const ChatArguments& chat)
    : model_(model),
      templated_(templated),
      system_(std::move(system)),
      drops_turns_(chat.drops_turns),
      kept_turns_(chat.keeps_first_turn ? 1 : 0) {}

Request Conversation::request_for(const std::string& message, const Request& settings) {
  const int context = model_.memory().context;
  std::vector<Message> messages = history_;
  if (system_) {
    messages.insert(messages.begin(), {"system", templated_ ? *system_ : *system_ + "\n"});
  }
  messages.push_back({"user", message});
  Request request;
  const std::vector<Token>& prompt = request.prompt;
  const size_t room = drops_turns_ ? prompt_room(context, settings.max_tokens) : SIZE_MAX;
  const size_t dropped = fit_turns(messages, room, kept_turns_, [&](std::vector<Message> kept) {
    request = render(std::move(kept), settings);
    return prompt.size();
  });
  if (std::ssize(prompt) >= context) {
    fail(
        "the prompt has {} tokens, which leaves no room in the context of {}; shorten it or raise "
        "-c",
        prompt.size(), context);
  }
  if (dropped > 0) {
    const auto first = history_.begin() + static_cast<ptrdiff_t>(2 * kept_turns_);
    history_.erase(first, first + static_cast<ptrdiff_t>(2 * dropped));
    note(dropped == 1
             ? "The context is full, so the oldest turn was dropped."
             : format("The context is full, so the {} oldest turns were dropped.", dropped));
  }
  return request;
}

void Conversation::add_turn(const std::string& message, Message reply) {
  history_.push_back({"user", message});
  history_.push_back(std::move(reply));
}

Request Conversation::render(std::vector<Message> messages, Request request) const {
  const Vocabulary& vocabulary = model_.vocabulary();
  if (templated_) {
    ChatRequest conversation{.messages = std::move(messages)};
    if (request.grammar.empty() && request.json_schema.empty()) {
      return vocabulary.chat(conversation, std::move(request)).request;
    }
    // A script reads all that is printed, so the grammar governs the whole reply, with no thought.
    conversation.thinking = false;
    request.prompt = vocabulary.chat(conversation).request.prompt;
    return request;
  }

  std::string text;
  for (const Message& part : messages) text += part.content;
  request.prompt = vocabulary.tokenize(text, {.add_special = true, .parse_special = true});
  if (request.prompt.empty() && vocabulary.bos()) request.prompt.push_back(*vocabulary.bos());
  return request;
}

}  // namespace suri::cli
