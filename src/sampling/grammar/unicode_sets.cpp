#include "sampling/grammar/unicode_sets.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <memory>
#include <new>

#include "base/error.h"

namespace suri::grammar {
namespace {

/// Searching the characters for one property takes a few milliseconds.
constexpr size_t kPropertyWork = 80'000;
constexpr char32_t kLastCasedCharacter = 0x1FFFF;

/// Characters in these stretches are all unassigned or all private, so the ends stand for the rest.
constexpr Range kUniformStretches[] = {
    {0x40000, 0xDFFFD}, {0xE1000, 0xEFFFD}, {0xF0000, 0xFFFFD}, {0x100000, 0x10FFFD}};

/// PCRE2 knows the general categories only by their short names.
constexpr std::pair<std::string_view, std::string_view> kLongCategories[] = {
    {"Letter", "L"},
    {"Cased_Letter", "L&"},
    {"LC", "L&"},
    {"Uppercase_Letter", "Lu"},
    {"Lowercase_Letter", "Ll"},
    {"Titlecase_Letter", "Lt"},
    {"Modifier_Letter", "Lm"},
    {"Other_Letter", "Lo"},
    {"Mark", "M"},
    {"Nonspacing_Mark", "Mn"},
    {"Number", "N"},
    {"Decimal_Number", "Nd"},
    {"Punctuation", "P"},
    {"Dash_Punctuation", "Pd"},
    {"Symbol", "S"},
    {"Math_Symbol", "Sm"},
    {"Currency_Symbol", "Sc"},
    {"Separator", "Z"},
    {"Space_Separator", "Zs"},
    {"Other", "C"},
    {"Control", "Cc"}};

using CompiledPattern = std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)>;

/// The characters in order, in UTF-8.
const std::string& every_character() {
  static const std::string text = [] {
    std::u32string characters;
    for (char32_t c = 0; c <= kLastCharacter; ++c) {
      if (!is_surrogate(c)) characters += c;
      for (const Range stretch : kUniformStretches) {
        if (c == stretch.first) c = stretch.last - 1;
      }
    }
    return encode_utf8(characters);
  }();
  return text;
}

/// Null if PCRE2 does not know the property.
CompiledPattern runs_of(std::string_view property) {
  const std::string pattern = format("\\p{{{}}}++", property);
  int error = 0;
  PCRE2_SIZE at = 0;
  return {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF,
                        &error, &at, nullptr),
          pcre2_code_free};
}

CompiledPattern runs_with_property(std::string_view name) {
  for (const std::string_view prefix : {"General_Category=", "gc="}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  for (const auto& [long_name, short_name] : kLongCategories) {
    if (name == long_name) return runs_of(short_name);
  }
  // By itself a script's name also takes in the marks that it shares, unlike in other engines.
  CompiledPattern script = runs_of(format("sc={}", name));
  return script ? std::move(script) : runs_of(name);
}

/// Each letter that has other cases, with one of them. Following these leads through all of them.
const std::map<char32_t, char32_t>& case_cycles() {
  static const std::map<char32_t, char32_t> cycles = [] {
    std::map<char32_t, char32_t> next;
    for (char32_t c = 0; c <= kLastCasedCharacter; ++c) {
      const auto capital = static_cast<char32_t>(utf8proc_toupper(static_cast<int32_t>(c)));
      if (capital == c || (capital < 0x80 && c >= 0x80)) continue;
      next.try_emplace(c, c);
      next.try_emplace(capital, capital);
      std::swap(next[c], next[capital]);
    }
    return next;
  }();
  return cycles;
}

}  // namespace

CharacterSet with_property(Budget& budget, std::string_view name) {
  budget.spend(kPropertyWork);
  const CompiledPattern pattern = runs_with_property(name);
  if (!pattern) fail("'{}' is not a known Unicode property", printable(name.substr(0, 80)));
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const std::string& text = every_character();
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  const auto character_around = [&](size_t at) {
    while ((bytes[at] & 0xC0) == 0x80) --at;
    int32_t code = 0;
    utf8proc_iterate(bytes + at, static_cast<utf8proc_ssize_t>(text.size() - at), &code);
    return static_cast<char32_t>(code);
  };
  const PCRE2_SIZE* run = pcre2_get_ovector_pointer(match.get());
  std::vector<Range> ranges;
  for (size_t at = 0;; at = run[1]) {
    const int result = pcre2_match(pattern.get(), bytes, text.size(), at, PCRE2_NO_UTF_CHECK,
                                   match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) return CharacterSet(std::move(ranges));
    if (result < 0) fail("the Unicode property '{}' could not be read", printable(name));
    ranges.push_back({character_around(run[0]), character_around(run[1] - 1)});
  }
}

CharacterSet in_either_case(Budget& budget, const CharacterSet& set) {
  const std::map<char32_t, char32_t>& cycles = case_cycles();
  std::vector<Range> ranges = set.ranges();
  for (const Range range : set.ranges()) {
    for (auto letter = cycles.lower_bound(range.first);
         letter != cycles.end() && letter->first <= range.last; ++letter) {
      budget.spend(4);
      for (char32_t c = letter->second; c != letter->first; c = cycles.at(c)) {
        ranges.push_back({c, c});
      }
    }
  }
  return CharacterSet(std::move(ranges));
}

}  // namespace suri::grammar
