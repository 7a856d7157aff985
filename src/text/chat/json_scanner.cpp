#include "text/chat/json_scanner.h"

#include <algorithm>

#include "base/format.h"

namespace suri::chat {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool is_one_of(char byte, std::string_view set) { return set.find(byte) != std::string_view::npos; }

bool is_word_byte(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || is_one_of(byte, kDigits) ||
         is_one_of(byte, "+-.");
}

bool is_number(std::string_view word) {
  const auto skip = [&](std::string_view set) {
    if (word.empty() || !is_one_of(word[0], set)) return false;
    word.remove_prefix(1);
    return true;
  };
  const auto skip_digits = [&] {
    const size_t count = std::min(word.find_first_not_of(kDigits), word.size());
    word.remove_prefix(count);
    return count > 0;
  };
  skip("-");
  if (!skip("0") && !skip_digits()) return false;
  if (skip(".") && !skip_digits()) return false;
  if (skip("eE")) {
    skip("+-");
    if (!skip_digits()) return false;
  }
  return word.empty();
}

/// Empty if the word means nothing.
std::string_view json_word(std::string_view word) {
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word == "null" || word == "None") return "null";
  return is_number(word) ? word : "";
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

void append_escaped(char byte, std::string& json) {
  constexpr std::string_view kEscaped = "\"\\\n\r\t";
  if (const size_t index = kEscaped.find(byte); index != std::string_view::npos) {
    json += '\\';
    json += "\"\\nrt"[index];
  } else if (static_cast<uint8_t>(byte) < 0x20) {
    json += format("\\u{:04x}", static_cast<int>(byte));
  } else {
    json += byte;
  }
}

std::string json_quoted(std::string_view text) {
  std::string json = "\"";
  for (const char byte : text) append_escaped(byte, json);
  return json + '"';
}

JsonScanner::Step JsonScanner::push(char byte, std::string& json) {
  if (state_ == State::string || state_ == State::raw_string) return push_string(byte, json);
  if (state_ == State::escape) return push_escape(byte, json);
  if (state_ == State::word) return push_word(byte, json);
  if (state_ == State::bare_key) return push_bare_key(byte);
  if (is_space(byte)) {
    if (!closers_.empty()) (held_.empty() ? json : held_) += byte;
    return Step::more;
  }
  if (state_ == State::value || (state_ == State::item && byte != ']')) {
    return begin_value(byte, json);
  }
  return push_punctuation(byte, json);
}

JsonScanner::Step JsonScanner::push_raw_quote(std::string& json) {
  if (state_ == State::raw_string) return end_string(json);
  const bool may_begin = state_ == State::value || state_ == State::item || state_ == State::key;
  return may_begin ? begin_string(State::raw_string, json) : Step::broken;
}

JsonScanner::Step JsonScanner::begin_value(char byte, std::string& json) {
  if (is_word_byte(byte)) {
    state_ = State::word;
    word_ = byte;
    return Step::more;
  }
  if (is_one_of(byte, "\"'")) {
    quote_ = byte;
    return begin_string(State::string, json);
  }
  if (!is_one_of(byte, closers_.empty() ? "[{(" : "[{")) return Step::broken;
  release(json);
  json += byte == '[' ? '[' : '{';
  closers_ += "]})"[std::string_view("[{(").find(byte)];
  state_ = byte == '[' ? State::item : State::key;
  return Step::more;
}

JsonScanner::Step JsonScanner::push_punctuation(char byte, std::string& json) {
  if (state_ == State::colon) {
    if (!is_one_of(byte, ":=")) return Step::broken;
    held_ += ':';
    state_ = State::value;
  } else if (byte == closers_.back()) {
    held_.clear();
    json += byte == ']' ? ']' : '}';
    closers_.pop_back();
    return end_value();
  } else if (state_ == State::after_value && byte == ',') {
    held_ = byte;
    state_ = closers_.back() == ']' ? State::item : State::key;
  } else if (state_ != State::key) {
    return Step::broken;
  } else if (is_one_of(byte, "\"'")) {
    quote_ = byte;
    return begin_string(State::string, json);
  } else {
    return push_bare_key(byte);
  }
  return Step::more;
}

JsonScanner::Step JsonScanner::push_bare_key(char byte) {
  if (is_one_of(byte, ":=") && !word_.empty()) {
    held_ += json_quoted(trimmed(word_)) + ':';
    word_.clear();
    state_ = State::value;
    return Step::more;
  }
  if (is_one_of(byte, ":=,\"'\\<>()[]{}\n")) return Step::broken;
  word_ += byte;
  state_ = State::bare_key;
  return Step::more;
}

JsonScanner::Step JsonScanner::begin_string(State state, std::string& json) {
  is_key_ = state_ == State::key;
  if (!is_key_) release(json);
  (is_key_ ? held_ : json) += '"';
  state_ = state;
  return Step::more;
}

JsonScanner::Step JsonScanner::end_string(std::string& json) {
  (is_key_ ? held_ : json) += '"';
  if (!is_key_) return end_value();
  state_ = State::colon;
  return Step::more;
}

JsonScanner::Step JsonScanner::push_string(char byte, std::string& json) {
  if (state_ == State::string && byte == quote_) return end_string(json);
  if (state_ == State::string && byte == '\\') {
    word_ = byte;
    state_ = State::escape;
  } else {
    append_escaped(byte, is_key_ ? held_ : json);
  }
  return Step::more;
}

JsonScanner::Step JsonScanner::push_escape(char byte, std::string& json) {
  const bool fits = is_one_of(byte, word_.size() == 1 ? "\"\\/bfnrtu" : "0123456789abcdefABCDEF");
  const bool is_single_quote = word_.size() == 1 && byte == '\'' && quote_ == '\'';
  if (fits) word_ += byte;
  if (fits && word_[1] == 'u' && word_.size() < 6) return Step::more;
  (is_key_ ? held_ : json) += is_single_quote ? "'" : (fits ? "" : "\\") + word_;
  word_.clear();
  state_ = State::string;
  return fits || is_single_quote ? Step::more : push_string(byte, json);
}

JsonScanner::Step JsonScanner::push_word(char byte, std::string& json) {
  if (is_word_byte(byte)) {
    word_ += byte;
    return Step::more;
  }
  const std::string_view word = json_word(word_);
  if (word.empty()) return Step::broken;
  release(json);
  json += word;
  word_.clear();
  return end_value() == Step::done ? Step::done_before : push(byte, json);
}

JsonScanner::Step JsonScanner::end_value() {
  state_ = State::after_value;
  return closers_.empty() ? Step::done : Step::more;
}

void JsonScanner::release(std::string& json) {
  json += held_;
  held_.clear();
  is_filled_ |= !closers_.empty();
}

bool JsonScanner::finish(std::string& json) {
  if (state_ == State::word && !closers_.empty()) push(closers_.back(), json);
  if (state_ != State::after_value) return false;
  while (!closers_.empty()) push(closers_.back(), json);
  return true;
}

std::string JsonScanner::interruption() const {
  std::string json = !is_key_ && (is_in_quotes() || is_in_raw_string()) ? "\"" : "";
  for (size_t depth = closers_.size(); depth > 1; --depth) json += closers_[depth - 1];
  return is_filled_ ? json + ", " : json;
}

std::optional<std::string> mended_json(std::string_view text) {
  using Step = JsonScanner::Step;
  text = trimmed(text);
  if (text.starts_with('(')) return {};
  JsonScanner scanner;
  std::string json;
  Step step = Step::more;
  for (const char byte : text) {
    if (step != Step::more) return {};
    step = scanner.push(byte, json);
  }
  if (step == Step::done) return json;
  if (step == Step::more && scanner.push(' ', json) == Step::done_before) return json;
  return {};
}

}  // namespace suri::chat
