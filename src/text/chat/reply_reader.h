#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "suri/conversation.h"
#include "text/chat/text_reader.h"
#include "text/chat/thought_reader.h"

namespace suri {

/// The work of `ReplyParser`. Its parts take one byte at a time and never look ahead, so its
/// results cannot depend on how the text was split.
class ReplyReader {
 public:
  /// Call ids depend on `prompt`.
  ReplyReader(std::shared_ptr<const chat::ReplySyntax> syntax, std::string_view prompt);

  std::vector<ChatDelta> push(std::string_view text);
  std::vector<ChatDelta> finish(bool is_cut_short);
  const Message& message() const { return message_; }

 private:
  void take(const std::vector<chat::Stretch>& stretches);
  void collect(chat::TextReader& reader);
  void emit(ChatDelta::Kind kind, std::string_view text);

  std::shared_ptr<const chat::ReplySyntax> syntax_;
  chat::ThoughtReader splitter_;
  chat::TextReader thought_;
  chat::TextReader answer_;
  /// Whether the thought has ended, but its reader has not been told.
  bool is_edge_held_ = false;
  /// Of the prompt and the reply so far.
  uint64_t hash_;
  int call_count_ = 0;
  std::vector<ChatDelta> deltas_;
  Message message_{"assistant"};
};

}  // namespace suri
