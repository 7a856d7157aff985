#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "suri/conversation.h"
#include "text/chat/call_readers.h"
#include "text/chat/syntax.h"

namespace suri {

/// The work of `ReplyParser`. It takes one byte at a time and never looks ahead, so its results
/// cannot depend on how the text was split.
class ReplyReader {
 public:
  /// Call ids depend on `prompt`.
  ReplyReader(chat::ReplySyntax syntax, std::string_view prompt);

  std::vector<ChatDelta> push(std::string_view text);
  std::vector<ChatDelta> finish();
  const Message& message() const { return message_; }

 private:
  enum class State : uint8_t { may_think, in_thought, at_answer, in_answer, in_call, after_call };
  enum class Action : uint8_t {
    begin_thought,
    end_thought,
    begin_answer,
    end_answer,
    /// The marker comes before the call's body.
    open_call,
    /// The marker is the start of the body.
    begin_call,
    close_call,
  };
  struct Marker {
    std::string_view text;
    Action action;
  };

  void enter(State state);
  void take(char byte);
  void take_text(char byte);
  void release_held_byte();
  void act(const Marker& marker);
  void take_call_byte(char byte);
  void emit_call();
  void abandon_call();
  void emit(ChatDelta::Kind kind, std::string_view text);

  chat::ReplySyntax syntax_;
  /// Of the prompt and the reply so far.
  uint64_t hash_;
  State state_ = State::may_think;
  /// Those that mean something in this state.
  std::vector<Marker> markers_;
  /// What may be the start of a marker.
  std::string held_;
  /// Spaces wait for more text, since those beside a marker are dropped.
  std::string spaces_;
  bool drops_spaces_ = false;
  bool is_answer_wrapped_ = false;

  chat::CallReader call_reader_;
  chat::CallText call_;
  bool is_call_begun_ = false;
  int call_count_ = 0;
  /// The call's text that no delta stands for yet. It becomes content if the call breaks.
  std::string unreported_;

  std::vector<ChatDelta> deltas_;
  Message message_{"assistant"};
};

}  // namespace suri
