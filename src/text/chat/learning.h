#pragma once

// Finds a model's format by comparing what its template makes of a few invented replies.

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "suri/conversation.h"
#include "text/chat/reply_format.h"

namespace suri::chat {

constexpr std::string_view kProbeTool = "probe_tool";

/// A list of the one tool that the invented replies call.
const Json& probe_tools();

/// What a template writes after a user's question. Each text is empty if the template refuses.
struct Specimens {
  /// The opening of the assistant's turn, with thinking on and off.
  std::string prompt;
  std::string thoughtless_prompt;
  /// A whole turn of the assistant's.
  std::function<std::string(const Message& reply)> turn;
  /// The texts of the tokens that end a reply.
  std::span<const std::string> end_texts;
};

/// `assumed` holds for whatever the specimens do not show. A format for calls is returned only if
/// the parser reads the template's own calls back with it.
ReplyFormat learn_format(const Specimens& specimens, ReplyFormat assumed);

}  // namespace suri::chat
