#pragma once

// From a conversation to its prompt, and to what the reply may hold. All three functions throw
// `Error` if the conversation is invalid or the template refuses it.

#include <memory>
#include <vector>

#include "suri/conversation.h"
#include "suri/request.h"
#include "text/chat/dialect.h"
#include "text/chat/syntax.h"
#include "text/marked_text.h"

namespace suri::chat {

/// Checks the conversation, and returns the tools that the model is to see.
Tools offered_tools(const ChatRequest& request);

/// `messages` take the place of the request's own, of which they may be a part.
MarkedText render_prompt(const Dialect& dialect, const ChatRequest& request,
                         std::vector<Message> messages, const Tools& tools);

/// The grammar or schema of `content`, if it has one, is to govern the reply's content.
ReplySyntax reply_syntax(const ChatRequest& request, const Request& content,
                         const std::shared_ptr<const Tools>& tools, const Traits& traits,
                         const MarkedText& prompt);

}  // namespace suri::chat
