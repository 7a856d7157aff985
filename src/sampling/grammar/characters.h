#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace suri::grammar {

constexpr char32_t kLastCharacter = 0x10FFFF;
constexpr char32_t kNoCharacter = kLastCharacter + 1;

constexpr bool is_surrogate(char32_t c) { return c >= 0xD800 && c <= 0xDFFF; }
constexpr bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char32_t c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

/// Nothing if `text` is not UTF-8.
std::optional<std::u32string> decode_utf8(std::string_view text);
std::string encode_utf8(std::u32string_view text);

/// The value of up to eight hexadecimal digits, or nothing if `digits` is anything else.
std::optional<char32_t> parse_hex(std::u32string_view digits);

/// Both ends are included.
struct Range {
  char32_t first;
  char32_t last;

  bool operator==(const Range&) const = default;
};

/// A set of Unicode scalar values, so never a surrogate.
class CharacterSet {
 public:
  CharacterSet() = default;
  explicit CharacterSet(std::vector<Range> ranges);
  CharacterSet(std::initializer_list<Range> ranges) : CharacterSet(std::vector(ranges)) {}
  static CharacterSet of(char32_t c) { return {Range{c, c}}; }
  static CharacterSet all() { return {Range{0, kLastCharacter}}; }

  CharacterSet operator~() const;
  CharacterSet operator&(const CharacterSet& other) const;
  bool contains(char32_t c) const;
  bool empty() const { return ranges_.empty(); }
  /// Ascending, with gaps between them.
  const std::vector<Range>& ranges() const { return ranges_; }

  /// The set in UTF-8: each of its characters matches exactly one of these runs of byte ranges.
  std::vector<std::vector<Range>> utf8_forms() const;

 private:
  std::vector<Range> ranges_;
};

}  // namespace suri::grammar
