#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "suri/conversation.h"
#include "text/chat/syntax.h"
#include "text/chat_template.h"

namespace suri::chat {

/// What a template accepts, and how its model replies.
struct Traits {
  /// Absent if the template has no tools, or has a format that we cannot parse.
  std::optional<CallSyntax> call;
  std::optional<ThoughtSyntax> thought;

  bool keeps_system = true;
  /// Mistral Nemo's shows the system message only inside a final user's message.
  bool needs_final_user_for_system = false;
  bool keeps_late_system = true;
  bool needs_alternation = false;

  /// A list, even when there are no tools.
  bool needs_tool_list = false;
  /// A description and properties for every tool.
  bool needs_tool_details = false;
  bool needs_text_arguments = false;
  bool needs_short_ids = false;
  bool keeps_calls = true;
  bool keeps_parallel_calls = true;
  bool keeps_results = true;
};

struct RenderOptions {
  /// `Tools::definitions`.
  const Json* tools = nullptr;
  /// A JSON object, or empty.
  std::string_view variables;
  bool add_generation_prompt = true;
};

/// A chat template with its traits, which are found by rendering small conversations.
class Dialect {
 public:
  /// Throws `Error` on a syntax error.
  Dialect(std::string_view source, std::string bos_token, std::string eos_token);

  const Traits& traits() const { return traits_; }

  /// Gives the messages to the template in the shape that transformers does.
  MarkedText render(std::span<const Message> messages, const RenderOptions& options) const;

 private:
  /// Empty if the template refuses.
  std::string try_render(std::span<const Message> messages,
                         const RenderOptions& options = {}) const;
  void find_role_traits();
  void find_tool_traits(std::string_view source);

  ChatTemplate template_;
  Traits traits_;
};

/// A call's arguments as a valid JSON object. Text that is not one is kept inside one.
std::string arguments_object(std::string_view arguments);

}  // namespace suri::chat
