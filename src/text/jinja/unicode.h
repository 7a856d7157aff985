#pragma once

// Python's view of UTF-8 text. A code point runs to the next byte that is not a continuation, so
// malformed text has a consistent length and passes through unchanged.

#include <cstdint>
#include <string>
#include <string_view>

namespace suri::jinja {

struct CodePoint {
  /// U+FFFD when malformed.
  int32_t value;
  size_t end;
};

CodePoint decode(std::string_view text, size_t offset);
std::string encode(int32_t code);
bool is_utf8(std::string_view text);

size_t previous_offset(std::string_view text, size_t offset);
size_t count_code_points(std::string_view text);
/// The offset after `count` code points, or the size if there are fewer.
size_t skip_code_points(std::string_view text, size_t count);
/// The start of `text`, short enough for an error message.
std::string_view excerpt(std::string_view text);

bool is_space(int32_t code);
bool is_letter(int32_t code);
bool is_digit(int32_t code);
bool is_numeric(int32_t code);
bool is_alphanumeric(int32_t code);
bool is_lower(int32_t code);
bool is_upper(int32_t code);
bool is_printable(int32_t code);
bool is_line_break(int32_t code);

enum class Case : uint8_t { kLower, kUpper, kTitle };

/// The full mapping, which may be several code points.
std::string to_case(int32_t code, Case wanted);

}  // namespace suri::jinja
