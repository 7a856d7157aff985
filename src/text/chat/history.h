#pragma once

#include <vector>

#include "suri/conversation.h"
#include "text/chat/dialect.h"

namespace suri::chat {

/// Rewrites what a template would refuse or drop, and leaves the rest. With `tool_fallback`, a
/// template that has no known tool format gets any `tools`, the calls and their results as text in
/// Hermes's format, and one that only lists no tools has them described.
std::vector<Message> fit_history(std::vector<Message> messages, const Traits& traits,
                                 const Json* tools, bool tool_fallback);

/// Gives each call the id "functions.NAME:INDEX", and its result too.
void name_ids(std::vector<Message>& messages);

}  // namespace suri::chat
