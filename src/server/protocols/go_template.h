#pragma once

#include <string>
#include <string_view>

namespace suri::server::ollama {

struct TemplateValues {
  std::string_view system;
  std::string_view prompt;
  std::string_view suffix;
};

/// Renders the part of Go's template language that a request's `template` is mostly written in:
/// .System, .Prompt and .Suffix, `if` on one of them with `else` and `end`, comments, and the
/// markers that trim blanks. The text ends at .Response. Throws for anything else.
std::string render_go_template(std::string_view source, const TemplateValues& values);

}  // namespace suri::server::ollama
