#pragma once

// Python's string operations. Each keeps the marks of the bytes that it copies or rewrites.

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

namespace suri::jinja {

constexpr size_t kNotFound = std::string_view::npos;

/// In code points.
size_t string_length(const Value& string);
/// Code points [begin, end).
Value code_point_range(const Value& string, size_t begin, size_t end);
Items characters(const Value& string);

size_t find_first(std::string_view text, std::string_view part, size_t from = 0);
size_t find_last(std::string_view text, std::string_view part);

enum class Side : uint8_t { kLeft, kRight, kBoth };

/// `set` is a string of characters, or none for white space.
Value strip(const Value& string, const Value& set, Side side);
/// `separator` is a string, or none for runs of white space. A negative `limit` is no limit.
Items split(const Value& string, const Value& separator, int64_t limit, Side from);
Items split_lines(const Value& string, bool keep_ends);
Value replace(const Value& string, const Value& old, const Value& replacement, int64_t limit);
Value join(const Value& separator, const Items& strings);
/// `side` is where the fill goes.
Value pad(const Value& string, int64_t width, const Value& fill, Side side);

enum class Casing : uint8_t {
  kLower,
  kUpper,
  kSwap,
  kCapitalize,
  /// `str.title`: a word is a run of letters.
  kTitle,
  /// Jinja's `title` filter: a word starts after a space, a hyphen or an opening bracket.
  kTitleFilter,
};

Value change_case(const Value& string, Casing casing);

/// Appends `string`, with each code point for which `escape` is not empty replaced by that text.
void append_escaped(Text& out, const Value& string, std::string (*escape)(int32_t));
/// Leaves markup as it is.
Value escape_html(const Value& string);

}  // namespace suri::jinja
