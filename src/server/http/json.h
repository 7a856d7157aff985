#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace suri::server {

/// The order of keys matters: a reply follows a schema's, and a template shows a tool's.
using Json = nlohmann::ordered_json;

constexpr int kMaxJsonDepth = 64;
constexpr int kMaxJsonKeys = 100'000;

/// Parses a value that a client sent, which must be within the limits above.
Json parse_value(std::string_view text);

/// As `parse_value`, for a request's body, which must be an object.
Json parse_body(std::string_view body);

/// Empties a value that is within the limits. Its destructor would first take as much memory again,
/// and end the process if there were none.
void discard(Json& value);

/// Whether `parse_body` would take `text`.
bool is_json_object(std::string_view text);

/// Compact JSON, with U+FFFD for any bytes that are not UTF-8.
std::string dump(const Json& value);

std::string json_string(std::string_view text);

bool is_utf8(const std::string& bytes);

/// Throws the error for a field that holds something other than `expected`.
[[noreturn]] void reject_field(std::string_view key, std::string_view expected);

/// Null for a field that is absent or null.
const Json* find_field(const Json& object, std::string_view key);

/// Whether it is "", [] or {}, which settings forms send for a field that nobody filled in.
bool is_blank(const Json& value);

/// As `find_field`, and null for a blank too.
const Json* find_filled(const Json& object, std::string_view key);

/// Each leaves `value` as it is when the field is absent or null. Numbers saturate.
void read_field(const Json& object, std::string_view key, bool& value);
void read_field(const Json& object, std::string_view key, int& value);
void read_field(const Json& object, std::string_view key, float& value);
void read_field(const Json& object, std::string_view key, std::string& value);

}  // namespace suri::server
