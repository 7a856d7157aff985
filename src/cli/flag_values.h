#pragma once

#include <climits>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/arguments.h"
#include "suri/embedding.h"

namespace suri::cli {

/// These throw a `UsageError` that says what was expected.
int parse_int(std::string_view text, int least = INT_MIN, int most = INT_MAX);
/// Infinities are numbers too, but NaN is not.
float parse_float(std::string_view text);
/// Nothing stands for a random one.
std::optional<uint64_t> parse_seed(std::string_view text);
/// Whether `parse_float` would take it.
bool is_number(std::string_view text);
Pooling parse_pooling(std::string_view text);
InputFormat parse_input_format(std::string_view text);

/// True for on, false for off, in any of llama.cpp's spellings; otherwise nothing.
std::optional<bool> parse_on_off(std::string_view text);

/// Without the spaces and tabs around it.
std::string_view trim(std::string_view text);

/// ".CSV" for "notes.csv".
std::string upper_extension(const std::string& path);

std::vector<std::string> split(std::string_view text, char separator);

/// The parts of a list, without the blanks around them, and without any that are empty.
std::vector<std::string> split_words(std::string_view text, char separator);

/// The names in a list with commas, unless a file has that very name. None may be empty.
std::vector<std::string> split_names(const std::string& text);

/// Reads \n, \r, \t, \', \", \\ and \xNN. Any other backslash stays.
std::string unescape(std::string_view text);

}  // namespace suri::cli
