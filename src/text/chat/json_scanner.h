#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace suri::chat {

constexpr std::string_view kSpaces = " \t\r\n";

inline bool is_space(char byte) { return kSpaces.find(byte) != std::string_view::npos; }

std::string_view trimmed(std::string_view text);

/// Appends a byte as it is written inside a JSON string.
void append_escaped(char byte, std::string& json);

std::string json_quoted(std::string_view text);

/// Checks one JSON value a byte at a time, and copies it. It mends the slips that have only one
/// reading: control characters and stray backslashes in strings, trailing commas, single quotes,
/// keys without quotes, and Python's True, False and None. It reads (a=1) as {"a":1}. What it has
/// written is always the start of a valid value, and never ends in a key or a comma.
class JsonScanner {
 public:
  enum class Step : uint8_t {
    more,
    /// The byte completed the value.
    done,
    /// The value, a number or a word, ended before the byte.
    done_before,
    broken,
  };

  Step push(char byte, std::string& json);
  /// Opens or closes a string that has no escapes, as Gemma 4 does with a tag.
  Step push_raw_quote(std::string& json);
  /// Whether this is inside an ordinary string, where a tag is only text.
  bool is_in_quotes() const { return state_ == State::string || state_ == State::escape; }
  bool would_end_string(char byte) const { return state_ == State::string && byte == quote_; }
  bool is_in_raw_string() const { return state_ == State::raw_string; }

  /// Completes the value if it lacks only closing brackets, and says whether it did.
  bool finish(std::string& json);
  /// What would close all but the outermost object, and make room for another member of that.
  std::string interruption() const;

 private:
  enum class State : uint8_t {
    value,
    item,
    key,
    bare_key,
    colon,
    after_value,
    string,
    raw_string,
    escape,
    word,
  };

  Step begin_value(char byte, std::string& json);
  Step push_punctuation(char byte, std::string& json);
  Step push_bare_key(char byte);
  Step begin_string(State state, std::string& json);
  Step end_string(std::string& json);
  Step push_string(char byte, std::string& json);
  Step push_escape(char byte, std::string& json);
  Step push_word(char byte, std::string& json);
  Step end_value();
  void release(std::string& json);

  State state_ = State::value;
  bool is_key_ = false;
  char quote_ = '"';
  /// Whether the outermost object or array has anything in it.
  bool is_filled_ = false;
  /// The bracket that will close each open array and object.
  std::string closers_;
  /// A comma, a key and the space after them, until a value follows.
  std::string held_;
  /// A number, word, escape or key without quotes in progress.
  std::string word_;
};

/// `text` as valid JSON, if it is one value that `JsonScanner` accepts.
std::optional<std::string> mended_json(std::string_view text);

}  // namespace suri::chat
