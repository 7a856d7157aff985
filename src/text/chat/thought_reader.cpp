#include "text/chat/thought_reader.h"

#include <algorithm>
#include <utility>

#include "text/chat/json_scanner.h"

namespace suri::chat {
namespace {

/// A reply that begins with more has no thought. Stop strings wait for that to be known.
constexpr size_t kMaxLeadingSpaces = 16;

}  // namespace

ThoughtReader::ThoughtReader(std::shared_ptr<const ReplySyntax> syntax)
    : syntax_(std::move(syntax)) {
  if (syntax_->start == Start::in_thought) state_ = State::thought;
  if (syntax_->start == Start::in_answer) state_ = State::answer;
}

std::vector<Stretch> ThoughtReader::push(std::string_view text) {
  std::vector<Stretch> stretches;
  for (const char byte : text) {
    held_ += byte;
    run(false, stretches);
  }
  return stretches;
}

std::vector<Stretch> ThoughtReader::finish() {
  std::vector<Stretch> stretches;
  run(true, stretches);
  return stretches;
}

void ThoughtReader::run(bool at_end, std::vector<Stretch>& stretches) {
  while (!held_.empty()) {
    const bool must_decide = at_end || held_.size() > kMaxMarkupBytes;
    if (state_ == State::answer) {
      give(Stretch::Kind::answer, held_.size(), stretches);
    } else if (state_ == State::thought ? !read_thought(must_decide, stretches)
                                        : !read_before(must_decide, stretches)) {
      return;
    }
  }
}

bool ThoughtReader::read_before(bool at_end, std::vector<Stretch>& stretches) {
  const size_t spaces = std::min(held_.find_first_not_of(kSpaces), held_.size());
  if (spaces > 0 && follows_markup_) {
    give(Stretch::Kind::gap, spaces, stretches);
    return true;
  }
  const std::string_view text = std::string_view(held_).substr(spaces);
  Longest longest;
  State next = State::answer;
  bool is_cut_markup = false;
  const auto offer = [&](Atoms atoms, State then) {
    if (longest.offer(match(atoms, text, at_end))) next = then;
    if (!at_end || find_tag(atoms) > 0) return;
    const Match start = match(atoms, text, false);
    is_cut_markup |= start.is_partial() && start.atoms > 0;
  };
  const ReplyFormat& format = syntax_->format;
  if (state_ == State::before && spaces <= kMaxLeadingSpaces) {
    // Even a model that was told not to think may, unless a grammar keeps it from doing so.
    if (syntax_->start != Start::at_answer || !syntax_->is_constrained) {
      offer(format.thought.opener, State::thought);
      offer(format.thought.closer, State::before);
    }
    for (const Markup& opener : format.answer_openers) offer(opener, State::after_opener);
  }
  if (longest.waits) return false;
  if (next == State::answer && is_cut_markup) {
    give(Stretch::Kind::answer_opener, held_.size(), stretches);
  } else if (next != State::answer) {
    give(Stretch::Kind::gap, spaces, stretches);
    give(next == State::after_opener ? Stretch::Kind::answer_opener : Stretch::Kind::edge,
         longest.best.size, stretches);
    follows_markup_ = true;
  }
  state_ = next;
  return true;
}

bool ThoughtReader::read_thought(bool at_end, std::vector<Stretch>& stretches) {
  const Atoms closer = syntax_->format.thought.closer;
  Longest longest;
  longest.offer(match(closer, held_, at_end));
  // A closer of several tags may stop after its first, as at the end of a reply.
  if (has_tag(closer)) longest.offer(match(closer.first(find_tag(closer) + 1), held_, at_end));
  if (longest.waits) return false;
  if (longest.best.is_whole()) {
    give(Stretch::Kind::edge, longest.best.size, stretches);
    state_ = State::before;
    follows_markup_ = true;
  } else {
    give(Stretch::Kind::thought, 1, stretches);
  }
  return true;
}

void ThoughtReader::give(Stretch::Kind kind, size_t size, std::vector<Stretch>& stretches) {
  if (size == 0) return;
  if (stretches.empty() || stretches.back().kind != kind || kind == Stretch::Kind::edge) {
    stretches.push_back({kind});
  }
  stretches.back().text.append(held_, 0, size);
  held_.erase(0, size);
}

}  // namespace suri::chat
