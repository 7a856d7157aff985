#include "text/chat/text_reader.h"

#include <algorithm>
#include <utility>

namespace suri::chat {
namespace {

using DeltaKind = ChatDelta::Kind;

void extend(std::vector<ChatDelta>& deltas, DeltaKind kind, std::string_view text) {
  if (deltas.empty() || deltas.back().kind != kind) deltas.push_back({kind});
  deltas.back().text += text;
}

std::optional<std::string> interruption(const CallReader& reader) {
  return std::visit([](const auto& each) { return each.interruption(); }, reader);
}

}  // namespace

TextReader::TextReader(std::shared_ptr<const ReplySyntax> syntax, ChatDelta::Kind kind)
    : syntax_(std::move(syntax)),
      is_thought_(kind == DeltaKind::reasoning),
      is_verbatim_(is_thought_ && syntax_->thought_place != ThoughtPlace::apart),
      kind_(kind),
      thought_opener_(trimmed(spell(syntax_->format.thought.opener))) {
  const bool is_begun = syntax_->is_continuation &&
                        syntax_->start == (is_thought_ ? Start::in_thought : Start::in_answer);
  has_text_ = is_begun;
  is_opened_ = syntax_->start == Start::in_answer;
  drops_spaces_ = is_thought_ && !is_begun && !is_verbatim_;
  if (is_begun && !syntax_->is_constrained) position_ = Position::in_text;
}

void TextReader::take(char byte) {
  pending_ += byte;
  run(false);
}

void TextReader::take_markup() {
  unreported_ += std::exchange(pending_, {});
  give_up();
  if (is_verbatim_) return flush_spaces();
  is_opened_ = true;
  note_markup();
}

void TextReader::finish(bool is_cut_short) {
  if (is_cut_short && is_thought_) return take_markup();
  if (is_cut_short && reader_) unreported_ += std::exchange(pending_, {});
  if (is_cut_short && !is_tentative_) drop_cut_marker();
  run(true);
  if (reader_) {
    // Only markup has come since the last of the arguments, or before the first.
    const bool is_markup = is_call_begun_ ? !interruption(*reader_) : is_call_tagged_;
    if (is_cut_short && !is_tentative_ && is_markup) {
      unreported_.clear();
      note_markup();
    }
    close_call(!is_cut_short);
  }
  confirm_calls();
  if (!follows_markup_ && !has_calls_ && (!is_thought_ || is_verbatim_)) flush_spaces();
}

void TextReader::drop_cut_marker() {
  for (const Marker& marker : syntax_->markers) {
    if (!marker.is_call() || !applies(marker) || !has_tag(marker.markup)) continue;
    // One word may still be prose.
    const int enough = find_tag(tight(marker.markup)) == 0 ? 1 : 3;
    if (const Match start = matched(marker, false); start.is_partial() && start.atoms >= enough) {
      pending_.clear();
      note_markup();
    }
  }
}

void TextReader::run(bool at_end) {
  while (!pending_.empty()) {
    const bool must_decide = at_end || pending_.size() > kMaxMarkupBytes;
    if (reader_ ? !read_call(must_decide) : !read_text(must_decide)) return;
  }
}

bool TextReader::applies(const Marker& marker) const {
  using Place = Marker::Place;
  const bool is_after_call = position_ == Position::after_call;
  if (is_thought_ && !is_after_call) {
    // A grammar has the model close its thought.
    return marker.is_call() && marker.place == Place::anywhere && !syntax_->is_constrained;
  }
  if (marker.place == Place::line_start) {
    return previous_ == '\n' && (latest_text_.empty() || latest_text_ != thought_opener_);
  }
  if (marker.place == Place::in_opened_answer) return is_opened_;
  if (marker.place == Place::outside_text) return position_ != Position::in_text;
  if (marker.place == Place::after_guess) return is_after_call && is_tentative_;
  // A call's closing tag is still markup if stray text comes before it.
  const bool ends_call = has_calls_ && !marker.is_call() && has_tag(marker.markup);
  return marker.place == Place::anywhere || is_after_call || ends_call;
}

Match TextReader::matched(const Marker& marker, bool at_end) const {
  return match(marker.markup, pending_, at_end,
               {syntax_->tools.get(), marker.trust != Marker::Trust::any_name});
}

bool TextReader::read_text(bool at_end) {
  const char byte = pending_[0];
  Longest longest;
  const Marker* found = nullptr;
  for (const Marker& marker : syntax_->markers) {
    if (applies(marker) && longest.offer(matched(marker, at_end))) found = &marker;
  }
  if (longest.waits) return false;
  if (found != nullptr && found->is_call()) {
    begin_call(*found, longest.best);
  } else if (is_tentative_ && (found != nullptr || is_space(byte))) {
    consume(std::max<size_t>(longest.best.size, 1));
  } else if (found != nullptr) {
    pending_.erase(0, longest.best.size);
    note_markup();
    kind_ = found->action == Marker::Action::think ? DeltaKind::reasoning : DeltaKind::content;
  } else {
    if (is_tentative_) give_up();
    pending_.erase(0, 1);
    write(byte);
  }
  return true;
}

void TextReader::begin_call(const Marker& marker, const Match& found) {
  if (is_thought_ || marker.trust == Marker::Trust::guess) {
    is_tentative_ = true;
  } else if (marker.place != Marker::Place::after_call) {
    confirm_calls();
  }
  reader_ = make_call_reader(*syntax_, marker);
  const bool is_object = marker.action == Marker::Action::object_call;
  call_ = {std::string(is_object ? "" : found.filling.name)};
  wreck_start_.reset();
  is_call_begun_ = false;
  is_call_tagged_ = has_tag(marker.markup) || position_ == Position::after_call;
  // The reader takes the bracket.
  consume(std::holds_alternative<TagReader>(*reader_) ? found.size : found.size - 1);
}

bool TextReader::read_call(bool at_end) {
  if (wreck_start_) return read_wreck(at_end);
  using Result = CallStep::Result;
  const CallStep step = std::visit(
      [&](auto& reader) { return reader.read(pending_, at_end, call_); }, reader_.value());
  consume(step.size);
  report_call();
  if (step.result == Result::done) end_call();
  if (step.result == Result::broken) {
    if (is_call_begun_ && !is_tentative_ && interruption(reader_.value())) {
      wreck_start_ = unreported_.size();
    } else {
      break_call();
    }
  }
  return step.result != Result::waits;
}

bool TextReader::read_wreck(bool at_end) {
  Longest end;
  for (const Marker& marker : syntax_->markers) {
    if (applies(marker) && has_tag(marker.markup)) end.offer(matched(marker, at_end));
  }
  if (end.best.is_whole()) {
    close_call(true);
  } else if (!end.waits) {
    consume(1);
  }
  return end.best.is_whole() || !end.waits;
}

/// A call that lacks only its closing marks, or has the wrong ones, has just one reading.
void TextReader::close_call(bool may_be_whole) {
  const bool has_stray_text = wreck_start_ && unreported_.find_first_not_of(
                                                  "]}) \t\r\n", *wreck_start_) != std::string::npos;
  const auto finish = [&](auto& reader) { return reader.finish(call_); };
  if (!may_be_whole || has_stray_text || !std::visit(finish, reader_.value())) return break_call();
  report_call();
  end_call();
}

void TextReader::consume(size_t size) {
  unreported_.append(pending_, 0, size);
  pending_.erase(0, size);
}

void TextReader::report_call() {
  if (call_.name.empty() || call_.arguments.empty()) return;
  std::vector<ChatDelta>& target = is_tentative_ ? tentative_ : deltas;
  if (!std::exchange(is_call_begun_, true)) {
    target.push_back({.kind = DeltaKind::call, .name = call_.name});
  }
  extend(target, DeltaKind::arguments, std::exchange(call_.arguments, {}));
  if (is_tentative_) return;
  unreported_.clear();
  has_calls_ = true;
  note_markup();
}

void TextReader::end_call() {
  reader_.reset();
  position_ = Position::after_call;
  if (!is_tentative_) unreported_.clear();
}

/// What has been streamed cannot be taken back, so broken arguments are closed, and say that they
/// are broken.
void TextReader::break_call() {
  const std::optional<std::string> closing = interruption(reader_.value());
  if (!is_call_begun_ || (is_tentative_ && closing)) return give_up();
  reader_.reset();
  position_ = Position::after_call;
  if (closing) {
    const std::string rest = json_quoted(std::exchange(unreported_, {}));
    deltas.push_back({.kind = DeltaKind::arguments,
                      .text = *closing + "\"invalid_json\": " + rest + '}',
                      .is_broken = true});
  } else if (!is_tentative_) {
    give_up();
  }
}

void TextReader::confirm_calls() {
  if (!std::exchange(is_tentative_, false)) return;
  for (ChatDelta& delta : std::exchange(tentative_, {})) deltas.push_back(std::move(delta));
  unreported_.clear();
  has_calls_ = true;
  note_markup();
}

/// What looked like calls is text.
void TextReader::give_up() {
  reader_.reset();
  is_tentative_ = false;
  tentative_.clear();
  for (const char byte : std::exchange(unreported_, {})) write(byte);
}

/// One run of spaces stays between two texts that markup has parted.
void TextReader::note_markup() {
  if (!has_text_) spaces_.clear();
  drops_spaces_ = !has_text_ || is_space(previous_);
  follows_markup_ = true;
}

void TextReader::write(char byte) {
  previous_ = byte;
  if (latest_text_ != thought_opener_) {
    latest_text_ += byte;
    if (latest_text_.size() > thought_opener_.size()) latest_text_.erase(0, 1);
  }
  if (is_space(byte)) {
    if (!drops_spaces_) spaces_ += byte;
    const bool may_be_dropped =
        is_thought_ || syntax_->tools || !syntax_->format.answer_closer.empty();
    if (!may_be_dropped) flush_spaces();
    return;
  }
  spaces_ += byte;
  flush_spaces();
  position_ = Position::in_text;
  has_text_ = true;
  drops_spaces_ = follows_markup_ = false;
}

void TextReader::flush_spaces() {
  if (!spaces_.empty()) extend(deltas, kind_, spaces_);
  spaces_.clear();
}

}  // namespace suri::chat
