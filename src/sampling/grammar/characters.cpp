#include "sampling/grammar/characters.h"

#include <algorithm>
#include <locale>

namespace suri::grammar {
namespace {

const auto& utf8_codec() {
  static const auto& codec =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  return codec;
}

/// Splits `range` until each byte of its characters varies independently of the others.
void add_utf8_forms(Range range, std::vector<std::vector<Range>>& forms) {
  const auto split_after = [&](char32_t middle) {
    add_utf8_forms({range.first, middle}, forms);
    add_utf8_forms({middle + 1, range.last}, forms);
  };
  for (const char32_t last_of_length : {0x7F, 0x7FF, 0xFFFF}) {
    if (range.first <= last_of_length && last_of_length < range.last) {
      return split_after(last_of_length);
    }
  }
  for (const char32_t tail : {0x3F, 0xFFF, 0x3FFFF}) {
    if (range.last < 0x80 || (range.first | tail) == (range.last | tail)) break;
    if ((range.first & tail) != 0) return split_after(range.first | tail);
    if ((range.last & tail) != tail) return split_after((range.last & ~tail) - 1);
  }
  const std::string first = encode_utf8({&range.first, 1});
  const std::string last = encode_utf8({&range.last, 1});
  std::vector<Range>& form = forms.emplace_back();
  for (size_t i = 0; i < first.size(); ++i) {
    form.push_back({static_cast<uint8_t>(first[i]), static_cast<uint8_t>(last[i])});
  }
}

}  // namespace

std::optional<std::u32string> decode_utf8(std::string_view text) {
  std::u32string decoded(text.size(), 0);
  std::mbstate_t state{};
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* read = nullptr;
  char32_t* written = nullptr;
  utf8_codec().in(state, begin, begin + text.size(), read, decoded.data(),
                  decoded.data() + decoded.size(), written);
  decoded.resize(written - decoded.data());
  if (read != begin + text.size() || std::any_of(decoded.begin(), decoded.end(), is_surrogate)) {
    return std::nullopt;
  }
  return decoded;
}

std::string encode_utf8(std::u32string_view text) {
  std::string encoded(4 * text.size(), 0);
  std::mbstate_t state{};
  auto* begin = reinterpret_cast<char8_t*>(encoded.data());
  const char32_t* read = nullptr;
  char8_t* written = nullptr;
  utf8_codec().out(state, text.data(), text.data() + text.size(), read, begin,
                   begin + encoded.size(), written);
  encoded.resize(written - begin);
  return encoded;
}

std::optional<char32_t> parse_hex(std::u32string_view digits) {
  if (digits.empty() || digits.size() > 8) return std::nullopt;
  char32_t value = 0;
  for (const char32_t c : digits) {
    if (!is_digit(c) && !(is_letter(c) && (c | 0x20) <= 'f')) return std::nullopt;
    value = value * 16 + (is_digit(c) ? c - '0' : (c | 0x20) - 'a' + 10);
  }
  return value;
}

CharacterSet::CharacterSet(std::vector<Range> ranges) {
  std::sort(ranges.begin(), ranges.end(), [](Range a, Range b) { return a.first < b.first; });
  char32_t uncovered = 0;
  const auto add = [&](char32_t first, char32_t last) {
    first = std::max(first, uncovered);
    if (first > last) return;
    if (ranges_.empty() || first != uncovered) ranges_.push_back({first, last});
    ranges_.back().last = last;
    uncovered = last + 1;
  };
  for (const Range range : ranges) {
    add(range.first, std::min<char32_t>(range.last, 0xD7FF));
    add(std::max<char32_t>(range.first, 0xE000), range.last);
  }
}

CharacterSet CharacterSet::operator~() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const Range range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  gaps.push_back({next, kLastCharacter});
  return CharacterSet(std::move(gaps));
}

CharacterSet CharacterSet::operator&(const CharacterSet& other) const {
  CharacterSet common;
  auto a = ranges_.begin();
  auto b = other.ranges_.begin();
  while (a != ranges_.end() && b != other.ranges_.end()) {
    const Range overlap{std::max(a->first, b->first), std::min(a->last, b->last)};
    if (overlap.first <= overlap.last) common.ranges_.push_back(overlap);
    ++(a->last < b->last ? a : b);
  }
  return common;
}

bool CharacterSet::contains(char32_t c) const {
  const auto found = std::partition_point(ranges_.begin(), ranges_.end(),
                                          [&](Range range) { return range.last < c; });
  return found != ranges_.end() && found->first <= c;
}

std::vector<std::vector<Range>> CharacterSet::utf8_forms() const {
  std::vector<std::vector<Range>> forms;
  for (const Range range : ranges_) add_utf8_forms(range, forms);
  return forms;
}

}  // namespace suri::grammar
