#pragma once

// The JSON library's parser and printer, compiled once for the chat layer.

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace suri::chat {

using Json = nlohmann::ordered_json;

/// A discarded value if the text is not JSON. The library compiles a parser for each type of text.
Json try_parse(std::string_view text);

/// Keeps the order of keys. Throws `Error`, naming `what`, unless the text is an object within the
/// limits on nesting and keys.
Json parse_object(std::string_view text, std::string_view what);

/// With no spaces.
std::string print(const Json& json);

/// The text that a JSON string stands for.
std::optional<std::string> json_unquoted(std::string_view json);

}  // namespace suri::chat
