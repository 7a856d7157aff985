#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <array>

namespace suri::jinja {
namespace {

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

}  // namespace

CodePoint decode(std::string_view text, size_t offset) {
  size_t end = offset + 1;
  while (end < text.size() && is_continuation(text[end])) ++end;
  const auto size = static_cast<utf8proc_ssize_t>(end - offset);
  int32_t code = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data() + offset);
  return {utf8proc_iterate(bytes, size, &code) == size ? code : 0xFFFD, end};
}

std::string encode(int32_t code) {
  std::array<char, 4> bytes{};
  const auto size = utf8proc_encode_char(utf8proc_codepoint_valid(code) ? code : 0xFFFD,
                                         reinterpret_cast<utf8proc_uint8_t*>(bytes.data()));
  return {bytes.data(), static_cast<size_t>(size)};
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const CodePoint code = decode(text, 0);
    if (code.value == 0xFFFD && text.substr(0, code.end) != "\uFFFD") return false;
    text.remove_prefix(code.end);
  }
  return true;
}

size_t previous_offset(std::string_view text, size_t offset) {
  --offset;
  while (offset > 0 && is_continuation(text[offset])) --offset;
  return offset;
}

size_t count_code_points(std::string_view text) {
  size_t count = !text.empty() && is_continuation(text[0]) ? 1 : 0;
  for (const char byte : text) count += is_continuation(byte) ? 0 : 1;
  return count;
}

size_t skip_code_points(std::string_view text, size_t count) {
  size_t offset = 0;
  for (; count > 0 && offset < text.size(); --count) {
    ++offset;
    while (offset < text.size() && is_continuation(text[offset])) ++offset;
  }
  return offset;
}

std::string_view excerpt(std::string_view text) {
  return text.substr(0, skip_code_points(text, 500));
}

bool is_space(int32_t code) {
  if (code <= 0x85) return (code >= 9 && code <= 13) || (code >= 28 && code <= 32) || code == 0x85;
  return in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(int32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }

bool is_numeric(int32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_alphanumeric(int32_t code) { return is_letter(code) || is_numeric(code); }
bool is_lower(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
bool is_upper(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }

bool is_printable(int32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_line_break(int32_t code) {
  return (code >= 10 && code <= 13) || (code >= 28 && code <= 30) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

std::string to_case(int32_t code, Case wanted) {
  constexpr int32_t kCapitalIWithDot = 0x130;
  if (wanted == Case::kLower) {
    return code == kCapitalIWithDot ? "i\u0307" : encode(utf8proc_tolower(code));
  }
  // utf8proc maps one code point to one. Letters whose capital is several (ß, ﬁ) fold to several.
  std::array<int32_t, 4> folded{};
  const auto count = is_lower(code) ? utf8proc_decompose_char(code, folded.data(), folded.size(),
                                                              UTF8PROC_CASEFOLD, nullptr)
                                    : 1;
  if (count <= 1) {
    return encode(wanted == Case::kUpper ? utf8proc_toupper(code) : utf8proc_totitle(code));
  }
  std::string mapped;
  for (int i = 0; i < count; ++i) {
    const int32_t part = folded.at(i);
    mapped += encode(i == 0 || wanted == Case::kUpper ? utf8proc_toupper(part) : part);
  }
  return mapped;
}

}  // namespace suri::jinja
