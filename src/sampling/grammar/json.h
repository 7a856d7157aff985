#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace suri::grammar {

/// A JSON value that keeps its keys in order and its numbers as they were written.
struct Json {
  enum class Kind { null, boolean, number, string, array, object };

  /// Null if this is not an object with that key.
  const Json* find(const std::string& key) const;

  Kind kind = Kind::null;
  /// A string's contents, or how any other scalar was written.
  std::string text;
  /// A number, and the same as a plain decimal that is exact for whole numbers.
  double number = 0;
  std::string decimal;
  /// An array's items, or an object's values.
  std::vector<Json> items;
  std::vector<std::string> keys;
  std::map<std::string, size_t> index;  // into `keys`
};

/// Throws `Error` if the text is not JSON, or nests too deeply.
Json parse_json(std::string_view text);

/// `text` as a JSON string, with no more escapes than it needs.
std::string json_quoted(std::string_view text);

/// A text that two values share only if they are equal.
std::string identity(const Json& value);

}  // namespace suri::grammar
