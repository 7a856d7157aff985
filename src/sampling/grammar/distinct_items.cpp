#include "sampling/grammar/distinct_items.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace suri::grammar {
namespace {

using Within = DistinctItems::Place::Within;

/// About 12 MiB. A byte takes one for each set around it.
constexpr size_t kMaxSeenHashes = 1 << 18;
constexpr size_t kMaxOpenContainers = 256;

uint64_t hash_pair(uint64_t first, uint64_t second) {
  uint64_t hash = (first + 0x9E3779B97F4A7C15) * 0xD6E8FEB86659FD93;
  hash = (hash ^ hash >> 32 ^ second) * 0xBF58476D1CE4E5B9;
  return hash ^ hash >> 29;
}

bool is_json_space(uint8_t byte) {
  return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

bool is_in_string(const DistinctItems::Place& place) {
  return place.within == Within::string || place.within == Within::escape;
}

/// Whether every member that is being read already differs from those before it. An object that
/// has just closed may yet prove to be an earlier one with its keys in another order.
bool is_settled(const DistinctItems::Place& place) {
  return std::none_of(place.open.begin(), place.open.end(), [&](const auto& container) {
    return container.compares && (container.is_familiar || place.after_closer);
  });
}

/// Whether only a token that `TokenIndex::punctuated` lists could repeat something from here.
bool is_far_from_repeats(const DistinctItems::Place& place) {
  return place.open.empty() || (is_in_string(place) && is_settled(place));
}

}  // namespace

void DistinctItems::go_back(const Place& place) {
  place_ = place;
  forget_after(place_);
}

void DistinctItems::accept(State state, std::string_view text) {
  if (!recognizer_.has_marks() || recognizer_.step(state, text) == kDead) return;
  for (const uint8_t byte : text) {
    read(place_, state, byte);
    state = recognizer_.step(state, byte);
  }
}

bool DistinctItems::forbids(State state, std::string_view text) {
  if (!recognizer_.has_marks() || recognizer_.step(state, text) == kDead) return false;
  Trial trial{state, place_};
  const bool is_read = std::all_of(text.begin(), text.end(), [&](uint8_t byte) {
    return read(trial.place, std::exchange(trial.state, recognizer_.step(trial.state, byte)), byte);
  });
  const bool is_allowed = is_read && can_go_on(trial);
  forget_after(place_);
  return !is_allowed;
}

void DistinctItems::ban_repeats(State state, TokenMask& allowed) {
  if (!is_far_from_repeats(place_)) {
    ban_in_trie(tokens_.plain_trie(), state, allowed);
    ban_in_trie(tokens_.other_trie(), state, allowed);
  }
  for (const Token token : tokens_.punctuated()) {
    if (allowed.has(token) && forbids(state, tokens_[token].text)) allowed.remove(token);
  }
}

void DistinctItems::ban_in_trie(std::span<const TrieNode> trie, State state, TokenMask& allowed) {
  std::vector<Trial> path{{state, place_}};  // by depth in the trie
  for (size_t i = 0; i < trie.size();) {
    const TrieNode node = trie[i];
    if (path.size() < node.depth + 2U) path.resize(node.depth + 2);
    const Trial& before = path[node.depth];
    Trial& after = path[node.depth + 1];
    after.state = recognizer_.step(before.state, node.byte);
    if (after.state == kDead) {
      i = node.after;
      continue;
    }
    after.place = before.place;
    forget_after(before.place);
    if (read(after.place, before.state, node.byte) && can_go_on(after)) {
      i = is_far_from_repeats(after.place) ? node.after : i + 1;
    } else {
      for (; i < node.after; ++i) allowed.remove(trie[i].token);
    }
  }
  forget_after(place_);
}

// Depth first. It goes only along the texts of earlier members, and mostly stops after one byte.
bool DistinctItems::can_go_on(const Trial& start) {
  if (is_settled(start.place)) return true;
  std::vector<Trial> path{{start.state, start.place}};
  while (!path.empty()) {
    Trial& before = path.back();
    const bool skips_space = !is_in_string(before.place);
    while (before.next < 256 && ((skips_space && is_json_space(before.next)) ||
                                 recognizer_.step(before.state, before.next) == kDead)) {
      ++before.next;
    }
    if (before.next == 256) {
      recognizer_.spend(8);
      path.pop_back();
      continue;
    }
    const auto byte = static_cast<uint8_t>(before.next++);
    Trial after{recognizer_.step(before.state, byte), before.place};
    forget_after(before.place);
    recognizer_.spend(4 + 3 * after.place.open.size());
    if (!read(after.place, before.state, byte)) continue;
    if (is_settled(after.place)) return true;
    path.push_back(std::move(after));
  }
  return false;
}

bool DistinctItems::read(Place& place, State state, uint8_t byte) {
  if (place.open.empty()) {
    if (byte == '[' && recognizer_.is_marked(state, byte)) open(place, byte, true);
    return true;
  }
  recognizer_.spend(place.open.size());
  if (is_in_string(place)) return read_in_string(place, byte);
  const bool is_structure = std::string_view("[]{},:\"").find(byte) != std::string_view::npos;
  if (!is_structure && !is_json_space(byte)) {
    read_in_word(place, byte);
    return true;
  }
  if (std::exchange(place.within, Within::nothing) != Within::nothing) {
    end_value(place, place.scalar);
  }
  if (!is_structure) return true;
  place.after_closer = byte == ']' || byte == '}';
  if (byte == ',' || place.after_closer) return read_separator(place, state, byte);
  spell(place, place.open.size(), byte);
  if (byte == '"') {
    place.within = Within::string;
    place.scalar = byte;
  } else if (byte != ':') {
    open(place, byte, byte == '[' && recognizer_.is_marked(state, byte));
  }
  return true;
}

bool DistinctItems::read_in_string(Place& place, uint8_t byte) {
  spell(place, place.open.size(), byte);
  place.scalar = hash_pair(place.scalar, byte);
  if (place.within == Within::escape || byte != '"') {
    place.within = place.within == Within::string && byte == '\\' ? Within::escape : Within::string;
    return true;
  }
  place.within = Within::nothing;
  Container& container = place.open.back();
  if (container.is_object && container.compares) {
    container.compares = false;
    container.key = place.scalar;
    return !container.is_familiar;
  }
  end_value(place, place.scalar);
  return true;
}

// A number, true, false or null. 1, 1.0 and 1.00 are spelled alike.
void DistinctItems::read_in_word(Place& place, uint8_t byte) {
  if (place.within == Within::nothing) {
    place.within = Within::word;
    place.scalar = 0;
    place.holds_point = false;
    place.held_zeros = 0;
  }
  const auto add = [&](uint8_t next) {
    spell(place, place.open.size(), next);
    place.scalar = hash_pair(place.scalar, next);
  };
  if (byte == '.') {
    place.within = Within::fraction;
    place.holds_point = true;
  } else if (byte == '0' && place.within == Within::fraction) {
    ++place.held_zeros;
  } else {
    if (std::exchange(place.holds_point, false)) add('.');
    for (; place.held_zeros > 0; --place.held_zeros) add('0');
    add(byte);
  }
}

// A comma, or the end of a container.
bool DistinctItems::read_separator(Place& place, State state, uint8_t byte) {
  spell(place, place.open.size() - 1, byte);
  Container& container = place.open.back();
  // Without the mark, the text has turned out to be another branch's array, which may repeat.
  container.compares = container.is_object || recognizer_.is_marked(state, byte);
  const bool is_allowed = !(container.compares && container.repeats);
  if (byte == ',') {
    container.spelling = container.salt;
    container.is_familiar = true;
    container.repeats = false;
  } else {
    const uint64_t hash = hash_pair(container.contents, byte);
    place.open.pop_back();
    if (!place.open.empty()) end_value(place, hash);
  }
  return is_allowed;
}

void DistinctItems::open(Place& place, uint8_t byte, bool is_set) {
  if (place.open.size() == kMaxOpenContainers) {
    fail("the reply nests more than {} deep in an array with unique items", kMaxOpenContainers);
  }
  const uint64_t salt = hash_pair(++place.containers_opened, 0);
  place.after_closer = false;
  place.open.push_back({.is_object = byte == '{',
                        .compares = is_set || byte == '{',
                        .salt = salt,
                        .spelling = salt});
}

void DistinctItems::spell(Place& place, size_t depth, uint8_t byte) {
  for (Container& container : std::span(place.open).first(depth)) {
    if (!container.compares) continue;
    container.spelling = hash_pair(container.spelling, byte);
    container.is_familiar = see(place, container.spelling);
  }
}

void DistinctItems::end_value(Place& place, uint64_t hash) {
  Container& container = place.open.back();
  if (container.is_object) {
    container.contents += hash_pair(container.key, hash);  // a sum, as order does not matter
    return;
  }
  container.contents = hash_pair(container.contents, hash);
  if (!container.compares) return;
  container.repeats = see(place, hash_pair(~container.salt, hash));
  container.is_familiar = container.repeats;
}

bool DistinctItems::see(Place& place, uint64_t hash) {
  if (!seen_.insert(hash).second) return true;
  seen_in_order_.push_back(hash);
  place.seen = seen_in_order_.size();
  if (place.seen > kMaxSeenHashes) {
    fail("the reply's arrays with unique items hold more than {}", format_bytes(kMaxSeenHashes));
  }
  return false;
}

void DistinctItems::forget_after(const Place& place) {
  for (; seen_in_order_.size() > place.seen; seen_in_order_.pop_back()) {
    seen_.erase(seen_in_order_.back());
  }
}

}  // namespace suri::grammar
