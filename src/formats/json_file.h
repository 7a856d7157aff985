#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace suri {

/// Reads a JSON file, with or without a byte order mark, of at most 256 MiB and 64 levels.
/// `Infinity` and `NaN`, which Python writes, read as null. Errors name the file.
nlohmann::json read_json(const std::filesystem::path& path);

/// As `read_json`, for text that is a part of a file. The caller names the file.
nlohmann::json parse_json(std::string_view text);

}  // namespace suri
