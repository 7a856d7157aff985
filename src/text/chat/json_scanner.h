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
/// reading: control characters and stray backslashes in strings, trailing commas, and Python's
/// True, False and None. What it has written is always the start of a valid value.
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
  /// Whether the last byte is still to be written.
  bool is_holding() const { return !held_.empty() || !word_.empty(); }

 private:
  enum class State : uint8_t { value, item, key, colon, after_value, string, escape, word };

  Step begin_value(char byte, std::string& json);
  Step push_punctuation(char byte, std::string& json);
  Step push_string(char byte, std::string& json);
  Step push_escape(char byte, std::string& json);
  Step push_word(char byte, std::string& json);
  Step end_value();
  void release(std::string& json);

  State state_ = State::value;
  bool is_key_ = false;
  /// The bracket that will close each open array and object.
  std::string closers_;
  /// A comma and the space after it, until they are known not to trail.
  std::string held_;
  /// A number, word or escape in progress.
  std::string word_;
};

/// `text` as valid JSON, if it is one value that `JsonScanner` accepts.
std::optional<std::string> mended_json(std::string_view text);

}  // namespace suri::chat
