#include "cli/flag_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/decimal.h"
#include "base/format.h"
#include "base/os/file_system.h"
#include "base/plain_text.h"
#include "cli/console.h"

namespace suri::cli {
namespace {

template <class Number, class... Base>
bool parse_all(std::string_view text, Number& value, Base... base) {
  const char* end = text.data() + text.size();
  std::from_chars_result result{};
  if constexpr (sizeof...(base) == 0) {
    result = from_decimal(text.data(), end, value);
  } else {
    result = std::from_chars(text.data(), end, value, base...);
  }
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace

int parse_int(std::string_view text, int least, int most) {
  int value = 0;
  if (!parse_all(text, value) || value < least || value > most) {
    throw UsageError(format("a whole number from {} to {}", least, most));
  }
  return value;
}

float parse_float(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  float value = 0;
  if (!parse_all(text, value) || std::isnan(value)) throw UsageError("a number, such as 0.5");
  return value;
}

std::optional<uint64_t> parse_seed(std::string_view text) {
  if (text == "-1") return std::nullopt;
  uint64_t seed = 0;
  if (!parse_all(text, seed)) throw UsageError("a whole number, or -1 for random");
  return seed == UINT32_MAX ? std::nullopt : std::optional(seed);  // that is -1 to llama.cpp
}

bool is_number(std::string_view text) {
  try {
    parse_float(text);
    return true;
  } catch (const UsageError&) {
    return false;
  }
}

Pooling parse_pooling(std::string_view text) {
  if (text == "none") return Pooling::none;
  if (text == "mean") return Pooling::mean;
  if (text == "cls") return Pooling::cls;
  if (text == "last") return Pooling::last;
  throw UsageError("none, mean, cls or last (or, in serve, rank)");
}

InputFormat parse_input_format(std::string_view text) {
  const std::string name = upper_case(text);
  if (name == "TEXT") return InputFormat::text;
  if (name == "CSV" || name == "TSV") return InputFormat::table;
  if (name == "JSON") return InputFormat::json;
  if (name == "JSONL") return InputFormat::json_lines;
  throw UsageError("text, csv, tsv, json or jsonl");
}

std::optional<bool> parse_on_off(std::string_view text) {
  const std::optional<SettingValue> value = SettingRange().parse(text, /*example=*/false);
  return value ? std::optional(std::get<bool>(*value)) : std::nullopt;
}

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::string upper_extension(const std::string& path) {
  return upper_case(os::to_text(os::to_path(path).extension()));
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::vector<std::string> split_words(std::string_view text, char separator) {
  std::vector<std::string> words;
  for (const std::string& part : split(text, separator)) {
    if (!trim(part).empty()) words.emplace_back(trim(part));
  }
  return words;
}

std::vector<std::string> split_names(const std::string& text) {
  if (std::error_code missing; os::exists(os::to_path(text), missing)) return {text};
  std::vector<std::string> names = split(text, ',');
  if (std::ranges::count(names, "") > 0) throw UsageError("names that are not empty");
  return names;
}

std::string unescape(std::string_view text) {
  constexpr std::string_view kLetters = "nrt'\"\\";
  constexpr std::string_view kMeanings = "\n\r\t'\"\\";
  std::string result;
  while (!text.empty()) {
    const size_t letter = text.size() > 1 && text[0] == '\\' ? kLetters.find(text[1]) : text.npos;
    unsigned char byte = 0;
    if (letter != text.npos) {
      result += kMeanings[letter];
      text.remove_prefix(2);
    } else if (text.size() >= 4 && text.starts_with("\\x") &&
               parse_all(text.substr(2, 2), byte, 16)) {
      result += static_cast<char>(byte);
      text.remove_prefix(4);
    } else {
      result += text[0];
      text.remove_prefix(1);
    }
  }
  return result;
}

}  // namespace suri::cli
