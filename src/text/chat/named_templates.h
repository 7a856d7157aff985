#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace suri::chat {

struct NamedTemplate {
  std::string source;
  /// Ends the assistant's turn. To a model that was trained on another format it is plain text.
  std::string stop;
};

/// The template that llama.cpp knows by this name. Nothing if `text` is no name, but a template's
/// source. Throws `Error` for an unknown name.
std::optional<NamedTemplate> named_template(std::string_view text);

}  // namespace suri::chat
