#include "text/reply_text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "text/chat/json_scanner.h"

namespace suri {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

/// The length of a character that starts with `prefix`, or zero if none does.
size_t character_length(std::string_view prefix) {
  // Every range of allowed continuation bytes includes the lowest or the highest.
  for (const uint8_t padding : {0x80, 0xbf}) {
    std::array<uint8_t, 4> bytes{padding, padding, padding, padding};
    std::copy(prefix.begin(), prefix.end(), bytes.begin());
    int32_t code_point = 0;
    const auto length = utf8proc_iterate(bytes.data(), bytes.size(), &code_point);
    if (length > 0) return length;
  }
  return 0;
}

/// Decodes `unfinished` followed by `bytes`, and leaves in it the start of a last character.
std::string decode(std::string_view bytes, std::string& unfinished) {
  std::string text;
  while (!bytes.empty()) {
    unfinished += bytes.front();
    const size_t length = character_length(unfinished);
    // A byte that cuts a character short may still start the next one.
    if (length != 0 || unfinished.size() == 1) bytes.remove_prefix(1);
    if (length > unfinished.size()) continue;
    text += length == 0 ? kReplacement : unfinished;
    unfinished.clear();
  }
  return text;
}

}  // namespace

ReplyText::Stop::Stop(std::string stop_string)
    : text(std::move(stop_string)), fallback(text.size() + 1) {
  for (size_t length = 2; length <= text.size(); ++length) {
    fallback[length] = advance(fallback[length - 1], text[length - 1]);
  }
}

uint16_t ReplyText::Stop::advance(uint16_t matched, char byte) const {
  while (matched > 0 && text[matched] != byte) matched = fallback[matched];
  return text[matched] == byte ? matched + 1 : matched;
}

ReplyText::ReplyText(std::vector<std::string> stop_strings,
                     const std::shared_ptr<const chat::ReplySyntax>& syntax) {
  std::erase(stop_strings, "");
  if (stop_strings.size() > kMaxStopStrings) {
    fail("stop has {} strings, and the limit is {}", stop_strings.size(), kMaxStopStrings);
  }
  std::vector<Stop> stops;
  for (std::string& stop : stop_strings) {
    if (stop.size() > kMaxStopBytes) {
      fail("a stop string has {} bytes, and the limit is {}", stop.size(), kMaxStopBytes);
    }
    // Part of a character could match in the middle of one, and the cut would split it.
    if (std::string unfinished; decode(stop, unfinished) != stop) {
      fail("a stop string is not valid UTF-8");
    }
    stops.emplace_back(std::move(stop));
  }
  if (syntax && !stops.empty()) thought_.emplace(syntax);
  matched_.resize(stops.size());
  stops_ = std::make_shared<std::vector<Stop>>(std::move(stops));
}

size_t ReplyText::bytes() const {
  size_t total = 0;
  for (const Stop& stop : *stops_) total += sizeof stop + stop.text.size() * (1 + sizeof(uint16_t));
  return total;
}

std::string ReplyText::push(std::string_view piece) {
  return release(decode(piece, unfinished_character_));
}

std::string ReplyText::push_hidden(std::string_view piece) {
  const auto holds_it = [&](const Stop& stop) {
    return stop.text.find(piece) != std::string::npos;
  };
  if (piece.empty() || std::none_of(stops_->begin(), stops_->end(), holds_it)) return {};
  if (thought_ && thought_->is_thinking()) return {};
  const std::string text = thought_ ? release(thought_->finish()) : "";
  return text + search(piece, true);
}

std::string ReplyText::flush() {
  const bool was_cut_short = !std::exchange(unfinished_character_, {}).empty();
  std::string text = release(was_cut_short ? kReplacement : "");
  if (thought_) text += release(thought_->finish());
  std::fill(matched_.begin(), matched_.end(), 0);
  return text + take_held(held_.size());
}

void ReplyText::go_back(const Place& place) {
  held_ = place.held;
  is_hidden_ = place.is_hidden;
  thought_ = place.thought;
  unfinished_character_ = place.unfinished_character;
  for (size_t i = 0; i < matched_.size(); ++i) {
    matched_[i] = 0;
    for (const char byte : held_) matched_[i] = (*stops_)[i].advance(matched_[i], byte);
  }
}

std::string ReplyText::release(std::string_view text) {
  return thought_ ? release(thought_->push(text)) : search(text, false);
}

std::string ReplyText::release(const std::vector<chat::Stretch>& stretches) {
  std::string safe;
  for (const chat::Stretch& stretch : stretches) {
    // A client that asks to stop at the end of the thought means it.
    const auto is_this_edge = [&](const Stop& stop) {
      return chat::trimmed(stop.text) == stretch.text;
    };
    if (stretch.kind == chat::Stretch::Kind::edge && !stopped_by_) {
      const auto stop = std::find_if(stops_->begin(), stops_->end(), is_this_edge);
      if (stop != stops_->end()) stopped_by_ = stop->text;
    }
    if (stopped_by_) break;
    safe +=
        stretch.kind == chat::Stretch::Kind::answer ? search(stretch.text, false) : stretch.text;
  }
  return safe;
}

std::string ReplyText::search(std::string_view text, bool is_hidden) {
  if (stopped_by_) return {};
  for (const char byte : text) {
    held_ += byte;
    is_hidden_.push_back(is_hidden);
    for (size_t i = 0; i < matched_.size(); ++i) {
      const Stop& stop = (*stops_)[i];
      matched_[i] = stop.advance(matched_[i], byte);
      if (matched_[i] == stop.text.size() && matched_[i] > stopped_by_.value_or("").size()) {
        stopped_by_ = stop.text;
      }
    }
    if (stopped_by_) {
      held_.resize(held_.size() - stopped_by_->size());
      is_hidden_.resize(held_.size());
      return take_held(held_.size());
    }
  }
  size_t undecided = 0;
  for (const size_t matched : matched_) undecided = std::max(undecided, matched);
  return take_held(held_.size() - undecided);
}

std::string ReplyText::take_held(size_t size) {
  std::string shown;
  for (size_t i = 0; i < size; ++i) {
    if (!is_hidden_[i]) shown += held_[i];
  }
  held_.erase(0, size);
  is_hidden_.erase(is_hidden_.begin(), is_hidden_.begin() + static_cast<ptrdiff_t>(size));
  return shown;
}

}  // namespace suri
