#pragma once

#include <string>

#include "cli/arguments.h"
#include "cli/conversation.h"

namespace suri::cli {

/// A conversation whose replies are printed, and the settings that a chat's commands may change.
class Dialogue {
 public:
  Dialogue(Model& model, Conversation conversation, const Arguments& arguments);

  /// Prints the reply to `text` as it comes, and adds the turn to the conversation.
  void answer(const std::string& text);
  /// Replaces the last reply. If that fails, it stays.
  void answer_again();

  Model& model;
  Conversation conversation;
  const Arguments& arguments;
  /// All of a request but its prompt.
  Request settings;

 private:
  Message reply_to(const Message& message, const Request& wanted);

  /// Since the last new message.
  int retries_ = 0;
};

}  // namespace suri::cli
