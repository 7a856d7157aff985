#include "cli/conversation.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cli/console.h"
#include "suri/error.h"

namespace suri::cli {

Conversation::Conversation(const Model& model, bool templated, std::optional<std::string> system,
                           const ChatArguments& chat)
    : model_(model),
      templated_(templated),
      system_(std::move(system)),
      drops_turns_(chat.drops_turns),
      kept_(chat.keeps_first_turn ? 2 : 0) {}

std::vector<Token> Conversation::prompt_for(const std::string& message, int max_tokens) {
  const int context = model_.memory().context;
  const int room = std::max(1, max_tokens < 0 ? context / 4 : std::min(max_tokens, context / 4));
  size_t dropped = 0;
  std::vector<Token> prompt = render(dropped, message);
  while (drops_turns_ && std::ssize(prompt) > context - room && kept_ + dropped < history_.size()) {
    dropped += 2;
    prompt = render(dropped, message);
  }
  if (std::ssize(prompt) >= context) {
    fail(
        "the prompt has {} tokens, which leaves no room in the context of {}; shorten it or raise "
        "-c",
        prompt.size(), context);
  }
  if (dropped > 0) {
    const auto first = history_.begin() + static_cast<ptrdiff_t>(kept_);
    history_.erase(first, first + static_cast<ptrdiff_t>(dropped));
    note(dropped == 2
             ? "The context is full, so the oldest turn was dropped."
             : format("The context is full, so the {} oldest turns were dropped.", dropped / 2));
  }
  return prompt;
}

void Conversation::add_turn(const std::string& message, const std::string& reply) {
  history_.push_back({"user", message});
  history_.push_back({"assistant", reply});
}

std::vector<Token> Conversation::render(size_t dropped, const std::string& message) const {
  std::vector<Message> messages;
  if (system_) messages.push_back({"system", templated_ ? *system_ : *system_ + "\n"});
  for (size_t i = 0; i < history_.size(); ++i) {
    if (i < kept_ || i >= kept_ + dropped) messages.push_back(history_[i]);
  }
  messages.push_back({"user", message});
  const Vocabulary& vocabulary = model_.vocabulary();
  if (templated_) return vocabulary.chat_prompt(messages);

  std::string text;
  for (const Message& part : messages) text += part.content;
  auto tokens = vocabulary.tokenize(text, {.add_special = true, .parse_special = true});
  if (tokens.empty() && vocabulary.bos()) tokens.push_back(*vocabulary.bos());
  return tokens;
}

}  // namespace suri::cli
