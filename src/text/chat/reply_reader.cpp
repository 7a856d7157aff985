#include "text/chat/reply_reader.h"

#include <utility>

namespace suri {

using namespace chat;

ReplyReader::ReplyReader(ReplySyntax syntax, std::string_view prompt)
    : syntax_(std::move(syntax)), hash_(extend_hash(0, prompt)) {
  constexpr State kByStart[] = {State::may_think, State::in_thought, State::at_answer,
                                State::in_answer};
  enter(kByStart[static_cast<int>(syntax_.start)]);
  drops_spaces_ = state_ == State::in_thought && !syntax_.is_continuation;
}

std::vector<ChatDelta> ReplyReader::push(std::string_view text) {
  for (const char& byte : text) {
    hash_ = extend_hash(hash_, {&byte, 1});
    take(byte);
  }
  return std::exchange(deltas_, {});
}

std::vector<ChatDelta> ReplyReader::finish() {
  while (state_ == State::in_call || !held_.empty()) {
    if (state_ == State::in_call) {
      abandon_call();
    } else {
      release_held_byte();
    }
  }
  if (state_ != State::in_thought && call_count_ == 0) emit(ChatDelta::Kind::content, spaces_);
  spaces_.clear();
  return std::exchange(deltas_, {});
}

void ReplyReader::enter(State state) {
  state_ = state;
  markers_.clear();
  const auto add = [&](std::string_view text, Action action) {
    if (!text.empty()) markers_.push_back({text, action});
  };
  const ThoughtSyntax& thought = syntax_.thought;
  if (state == State::in_thought) return add(thought.closer, Action::end_thought);
  if (state == State::may_think) add(thought.opener, Action::begin_thought);
  if (state == State::at_answer) add(thought.answer_opener, Action::begin_answer);
  if (is_answer_wrapped_) add(thought.answer_closer, Action::end_answer);
  if (!syntax_.tools) return;

  const CallSyntax& call = syntax_.call;
  // Under a grammar, a marker in the content is part of what the client asked for.
  const bool shapes_content = syntax_.is_constrained && !syntax_.has_free_content;
  if (state == State::in_answer && shapes_content && !syntax_.is_continuation) return;
  add(call.opener, Action::open_call);
  // Qwen3-Coder often leaves out the outer tag.
  if (call.body == CallBody::xml) add(kFunctionOpener, Action::begin_call);
  if (call.body == CallBody::bare_json && (state != State::in_answer || shapes_content)) {
    add("{", Action::begin_call);
  }
  if (state == State::after_call) {
    add(call.closer, Action::close_call);
    add(call.separator, Action::open_call);
  }
}

void ReplyReader::take(char byte) {
  if (state_ == State::in_call) return take_call_byte(byte);
  held_ += byte;
  for (const Marker& marker : markers_) {
    if (marker.text == held_) return act(Marker(marker));
    if (marker.text.starts_with(held_)) return;
  }
  release_held_byte();
}

/// The first held byte begins no marker, but a later one may.
void ReplyReader::release_held_byte() {
  const std::string held = std::exchange(held_, {});
  take_text(held[0]);
  for (const char byte : std::string_view(held).substr(1)) take(byte);
}

void ReplyReader::take_text(char byte) {
  if (is_space(byte)) {
    if (!drops_spaces_) spaces_ += byte;
    if (markers_.empty()) emit(ChatDelta::Kind::content, std::exchange(spaces_, {}));
    return;
  }
  if (state_ != State::in_thought && state_ != State::in_answer) enter(State::in_answer);
  spaces_ += byte;
  emit(state_ == State::in_thought ? ChatDelta::Kind::reasoning : ChatDelta::Kind::content,
       spaces_);
  spaces_.clear();
  drops_spaces_ = false;
}

void ReplyReader::act(const Marker& marker) {
  held_.clear();
  if (marker.action == Action::open_call || marker.action == Action::begin_call) {
    state_ = State::in_call;
    call_reader_ = make_call_reader(syntax_.call.body);
    call_ = {};
    is_call_begun_ = false;
    if (marker.action == Action::open_call) {
      unreported_ = marker.text;
    } else {
      for (const char byte : marker.text) take(byte);
    }
    return;
  }
  spaces_.clear();
  if (marker.action == Action::close_call) return;
  drops_spaces_ = marker.action != Action::end_answer;
  is_answer_wrapped_ = marker.action == Action::begin_answer;
  if (marker.action == Action::begin_thought) return enter(State::in_thought);
  enter(marker.action == Action::end_answer ? State::in_answer : State::at_answer);
}

void ReplyReader::take_call_byte(char byte) {
  unreported_ += byte;
  call_.is_holding = false;
  const CallStep step =
      std::visit([&](auto& reader) { return reader.push(byte, syntax_, call_); }, call_reader_);
  if (!call_.name.empty() && !call_.arguments.empty()) {
    emit_call();
    unreported_.assign(call_.is_holding ? 1 : 0, byte);
  }
  if (step == CallStep::done) {
    unreported_.clear();
    enter(State::after_call);
  } else if (step == CallStep::broken) {
    // The byte that broke the call may begin a marker.
    unreported_.pop_back();
    abandon_call();
    take(byte);
  }
}

void ReplyReader::emit_call() {
  const bool is_new = !std::exchange(is_call_begun_, true);
  if (is_new) {
    ++call_count_;
    spaces_.clear();
    drops_spaces_ = message_.content.empty();
  }
  if (call_count_ == 1 || syntax_.allows_parallel_calls) {
    if (is_new) {
      const std::string id = call_id(hash_, syntax_.has_short_ids);
      deltas_.push_back({ChatDelta::Kind::call, "", call_count_ - 1, id, call_.name});
      message_.tool_calls.push_back({id, call_.name});
    }
    emit(ChatDelta::Kind::arguments, call_.arguments);
  }
  call_.arguments.clear();
}

void ReplyReader::abandon_call() {
  enter(State::after_call);
  for (const char byte : std::exchange(unreported_, {})) take_text(byte);
}

void ReplyReader::emit(ChatDelta::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (deltas_.empty() || deltas_.back().kind != kind) {
    deltas_.push_back({kind, "", kind == ChatDelta::Kind::arguments ? call_count_ - 1 : 0});
  }
  deltas_.back().text += text;
  if (kind == ChatDelta::Kind::arguments) {
    message_.tool_calls.back().arguments += text;
  } else {
    (kind == ChatDelta::Kind::reasoning ? message_.reasoning : message_.content) += text;
  }
}

}  // namespace suri
