#pragma once

#include <string>

#include "suri/conversation.h"
#include "suri/request.h"
#include "text/chat/call_grammar.h"

namespace suri::chat {

/// GBNF for a whole reply: any reasoning, then the calls that `request` demands, or content
/// that follows the grammar or schema of `content`. Throws `Error` if a schema cannot be enforced.
std::string reply_grammar(const ChatRequest& request, const Request& content,
                          const ReplySyntax& syntax, const GrammarWriters& writers);

}  // namespace suri::chat
