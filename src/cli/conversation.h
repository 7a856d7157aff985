#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "suri/model.h"

namespace suri::cli {

/// The turns so far, and the prompt that continues them within the model's context.
class Conversation {
 public:
  /// Without `templated`, the messages are joined as they are, into one text to continue.
  Conversation(const Model& model, bool templated, std::optional<std::string> system,
               const ChatArguments& chat);

  /// The prompt for a reply to `message`. The oldest turns are dropped, with a notice, to leave
  /// room for a reply of `max_tokens`, or of a quarter of the context if that is less. Throws, and
  /// drops nothing, if what must stay is too long.
  std::vector<Token> prompt_for(const std::string& message, int max_tokens);
  void add_turn(const std::string& message, const std::string& reply);
  void clear() { history_.clear(); }

 private:
  /// Leaves out `dropped` messages, after those that are kept.
  std::vector<Token> render(size_t dropped, const std::string& message) const;

  const Model& model_;
  bool templated_;
  std::optional<std::string> system_;
  bool drops_turns_;
  /// The messages at the start that are never dropped.
  size_t kept_;
  /// The user's and the assistant's messages, in turn.
  std::vector<Message> history_;
};

}  // namespace suri::cli
