#pragma once

#include <vector>

#include "suri/conversation.h"
#include "text/chat/dialect.h"

namespace suri::chat {

/// Rewrites what a template would refuse or drop, and leaves the rest. With `tool_fallback`, a
/// template that has no known tool format gets any `tools`, the calls and their results as text in
/// Hermes's format.
std::vector<Message> fit_history(std::vector<Message> messages, const Traits& traits,
                                 const Json* tools, bool tool_fallback);

}  // namespace suri::chat
