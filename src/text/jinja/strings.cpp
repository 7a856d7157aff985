#include "text/jinja/strings.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/c_library.h"
#include "text/jinja/unicode.h"

namespace suri::jinja {
namespace {

/// Moves inwards from one side of `text` over the characters that `skips`, and returns the rest.
template <class Predicate>
std::string_view drop_while(std::string_view text, Side side, Predicate skips) {
  while (!text.empty()) {
    const size_t begin = side == Side::kLeft ? 0 : previous_offset(text, text.size());
    const CodePoint code = decode(text, begin);
    spend_bytes(code.end - begin);
    if (!skips(code.value, text.substr(begin, code.end - begin))) break;
    text = side == Side::kLeft ? text.substr(code.end) : text.substr(0, begin);
  }
  return text;
}

/// The value for `part`, which lies within `string.view()`.
Value part_of(const Value& string, std::string_view part) {
  const auto begin = static_cast<size_t>(part.data() - string.view().data());
  return string.substring(begin, begin + part.size());
}

Items split_on_spaces(const Value& string, int64_t limit, Side from) {
  Items parts;
  for (std::string_view rest = string.view();; --limit) {
    rest = drop_while(rest, from, [](int32_t code, std::string_view) { return is_space(code); });
    if (rest.empty()) return parts;
    const size_t after_word =
        limit == 0 ? 0 : drop_while(rest, from, [](int32_t code, std::string_view) {
                           return !is_space(code);
                         }).size();
    const size_t word = rest.size() - after_word;
    const bool left = from == Side::kLeft;
    push(parts, part_of(string, left ? rest.substr(0, word) : rest.substr(after_word)));
    rest = left ? rest.substr(word) : rest.substr(0, after_word);
  }
}

Items split_on_text(const Value& string, std::string_view separator, int64_t limit, Side from) {
  if (separator.empty()) fail("the separator is empty");
  Items parts;
  std::string_view rest = string.view();
  for (const bool left = from == Side::kLeft; limit != 0; --limit) {
    const size_t found = left ? find_first(rest, separator) : find_last(rest, separator);
    if (found == kNotFound) break;
    const std::string_view before = rest.substr(0, found);
    const std::string_view after = rest.substr(found + separator.size());
    push(parts, part_of(string, left ? before : after));
    rest = left ? after : before;
  }
  push(parts, part_of(string, rest));
  return parts;
}

bool is_cased(int32_t code) { return is_lower(code) || is_upper(code); }

/// `previous` is negative at the start of the string.
Case wanted_case(Casing casing, int32_t previous, int32_t code) {
  switch (casing) {
    case Casing::kLower:
      return Case::kLower;
    case Casing::kUpper:
      return Case::kUpper;
    case Casing::kSwap:
      return is_lower(code) ? Case::kUpper : Case::kLower;
    case Casing::kCapitalize:
      return previous < 0 ? Case::kTitle : Case::kLower;
    case Casing::kTitle:
      return is_cased(previous) ? Case::kLower : Case::kTitle;
    case Casing::kTitleFilter:
      break;
  }
  const bool starts_word = previous < 0 || is_space(previous) || previous == '-' ||
                           previous == '(' || previous == '{' || previous == '[' || previous == '<';
  return starts_word ? Case::kUpper : Case::kLower;
}

std::string html_entity(int32_t code) {
  if (code == '&') return "&amp;";
  if (code == '<') return "&lt;";
  if (code == '>') return "&gt;";
  if (code == '"') return "&#34;";
  if (code == '\'') return "&#39;";
  return {};
}

}  // namespace

size_t string_length(const Value& string) {
  spend(string.view().size() / 8);
  return count_code_points(string.view());
}

Value code_point_range(const Value& string, size_t begin, size_t end) {
  const std::string_view text = string.view();
  const size_t first = skip_code_points(text, begin);
  const size_t last = first + skip_code_points(text.substr(first), end - std::min(begin, end));
  spend(last / 8);
  return string.substring(first, last);
}

Items characters(const Value& string) {
  const std::string_view text = string.view();
  spend_bytes(text.size());
  Items items;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = decode(text, begin).end;
    push(items, string.substring(begin, end));
    begin = end;
  }
  return items;
}

size_t find_first(std::string_view text, std::string_view part, size_t from) {
  const char* found = os::find_bytes({text.data() + from, text.size() - from}, part);
  const size_t offset = found == nullptr ? text.size() : found - text.data();
  spend(1 + (offset - from + part.size()) / 16);
  return found == nullptr ? kNotFound : offset;
}

size_t find_last(std::string_view text, std::string_view part) {
  for (size_t end = text.size(); end >= part.size(); --end) {
    spend_bytes(part.size());
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return kNotFound;
}

Value strip(const Value& string, const Value& set, Side side) {
  if (!set.is_none() && !set.is_string()) set.fail_expected("a string");
  const auto strips = [&set](int32_t code, std::string_view bytes) {
    return set.is_none() ? is_space(code) : find_first(set.view(), bytes) != kNotFound;
  };
  std::string_view rest = string.view();
  if (side != Side::kRight) rest = drop_while(rest, Side::kLeft, strips);
  if (side != Side::kLeft) rest = drop_while(rest, Side::kRight, strips);
  return part_of(string, rest);
}

Items split(const Value& string, const Value& separator, int64_t limit, Side from) {
  limit = std::max<int64_t>(limit, -1);
  Items parts = separator.is_none() ? split_on_spaces(string, limit, from)
                                    : split_on_text(string, separator.view(), limit, from);
  if (from == Side::kRight) std::reverse(parts.begin(), parts.end());
  return parts;
}

Items split_lines(const Value& string, bool keep_ends) {
  const std::string_view text = string.view();
  spend(text.size() / 2);
  Items lines;
  size_t start = 0;
  for (size_t offset = 0; offset < text.size();) {
    auto [code, end] = decode(text, offset);
    if (is_line_break(code)) {
      if (text.substr(offset).starts_with("\r\n")) ++end;
      push(lines, string.substring(start, keep_ends ? end : offset));
      start = end;
    }
    offset = end;
  }
  if (start < text.size()) push(lines, string.substring(start, text.size()));
  return lines;
}

Value replace(const Value& string, const Value& old, const Value& replacement, int64_t limit) {
  const std::string_view text = string.view();
  const std::string_view part = old.view();
  if (!replacement.is_string()) replacement.fail_expected("a string");
  Text out;
  size_t copied = 0;
  size_t from = 0;
  for (limit = std::max<int64_t>(limit, -1); limit != 0; --limit) {
    const size_t found = find_first(text, part, from);
    if (found == kNotFound) break;
    out.append(string.substring(copied, found));
    out.append(replacement);
    copied = found + part.size();
    if (copied == text.size()) break;
    from = part.empty() ? decode(text, found).end : copied;
  }
  out.append(string.substring(copied, text.size()));
  return Value::string(std::move(out));
}

Value join(const Value& separator, const Items& strings) {
  Text out;
  for (const Value& string : strings) {
    spend();
    if (&string != strings.data()) out.append(separator);
    out.append(string);
  }
  return Value::string(std::move(out));
}

Value pad(const Value& string, int64_t width, const Value& fill, Side side) {
  if (string_length(fill) != 1) fail("the fill must be one character");
  const auto length = static_cast<int64_t>(string_length(string));
  if (width <= length) return string;
  const int64_t margin = width - length;
  int64_t left = side == Side::kLeft ? margin : 0;
  // Python puts an odd character on the left only when the width is odd too.
  if (side == Side::kBoth) left = margin / 2 + (margin & width & 1);
  Text out;
  out.append_repeated(fill, left);
  out.append(string);
  out.append_repeated(fill, margin - left);
  return Value::string(std::move(out));
}

Value change_case(const Value& string, Casing casing) {
  constexpr int32_t kCapitalSigma = 0x3A3;
  const std::string_view text = string.view();
  spend(text.size());
  Text out;
  int32_t previous = -1;
  for (size_t offset = 0; offset < text.size();) {
    const auto [code, end] = decode(text, offset);
    const Case wanted = wanted_case(casing, previous, code);
    const bool is_final_sigma = code == kCapitalSigma && wanted == Case::kLower &&
                                is_cased(previous) &&
                                (end == text.size() || !is_cased(decode(text, end).value));
    out.append(is_final_sigma ? "ς" : to_case(code, wanted),
               string.substring(offset, end).has_user_text());
    previous = code;
    offset = end;
  }
  return Value::string(std::move(out));
}

void append_escaped(Text& out, const Value& string, std::string (*escape)(int32_t)) {
  const std::string_view text = string.view();
  spend(text.size() / 2);
  size_t copied = 0;
  for (size_t offset = 0; offset < text.size();) {
    const auto [code, end] = decode(text, offset);
    if (const std::string escaped = escape(code); !escaped.empty()) {
      out.append(string.substring(copied, offset));
      out.append(escaped, string.substring(offset, end).has_user_text());
      copied = end;
    }
    offset = end;
  }
  out.append(string.substring(copied, text.size()));
}

Value escape_html(const Value& string) {
  if (string.is_markup()) return string;
  Text out;
  append_escaped(out, string, html_entity);
  return Value::string(std::move(out)).with_markup(true);
}

}  // namespace suri::jinja
