#include "cli/conversation.h"

#include <algorithm>
#include <utility>

#include "cli/console.h"
#include "suri/error.h"

namespace suri::cli {

Conversation::Conversation(const Model& model, bool templated, std::optional<std::string> system)
    : model_(model), templated_(templated), system_(std::move(system)) {}

std::vector<Token> Conversation::prompt_for(const std::string& message, int max_tokens) {
  const int context = model_.memory().context;
  const int room = std::max(1, max_tokens < 0 ? context / 4 : std::min(max_tokens, context / 4));
  size_t first = 0;
  std::vector<Token> prompt = render(first, message);
  while (std::ssize(prompt) > context - room && first < history_.size()) {
    first += 2;
    prompt = render(first, message);
  }
  if (std::ssize(prompt) >= context) {
    throw Error(format(
        "the prompt has %zu tokens, which leaves no room in the context of %d; shorten it or "
        "raise -c",
        prompt.size(), context));
  }
  if (first > 0) {
    history_.erase(history_.begin(), history_.begin() + static_cast<ptrdiff_t>(first));
    note(first == 2
             ? "The context is full, so the oldest turn was dropped."
             : format("The context is full, so the %zu oldest turns were dropped.", first / 2));
  }
  return prompt;
}

void Conversation::add_turn(const std::string& message, const std::string& reply) {
  history_.push_back({"user", message});
  history_.push_back({"assistant", reply});
}

std::vector<Token> Conversation::render(size_t first, const std::string& message) const {
  std::vector<Message> messages;
  if (system_) messages.push_back({"system", templated_ ? *system_ : *system_ + "\n"});
  messages.insert(messages.end(), history_.begin() + static_cast<ptrdiff_t>(first), history_.end());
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
