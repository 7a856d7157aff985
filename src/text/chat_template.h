#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>

#include "text/marked_text.h"

namespace suri {

namespace jinja {
struct Template;
}

/// A model's Jinja chat template, rendered as Hugging Face transformers renders it. Any number of
/// threads may render at once. docs/chat-templates.md lists the language and its limits.
class ChatTemplate {
 public:
  /// Throws `Error` with the line on a syntax error.
  ChatTemplate(std::string_view source, std::string bos_token, std::string eos_token);

  /// The source used when a model has none.
  static std::string_view chatml();
  /// The source used for a Gemma that has none, as Ollama's files do not.
  static std::string_view gemma();

  /// `variables` is an object: `messages`, `tools`, `add_generation_prompt` and any others. Text
  /// from its strings and keys is marked as the user's, except for well-known message roles, and
  /// for `reply_markers` in an assistant's content, which the model itself may have written.
  /// Throws `Error` when the template raises one, fails or passes a limit.
  MarkedText render(const nlohmann::ordered_json& variables,
                    std::span<const std::string> reply_markers = {}) const;

 private:
  std::shared_ptr<const jinja::Template> template_;
  std::string bos_token_;
  std::string eos_token_;
};

}  // namespace suri
