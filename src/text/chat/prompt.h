#pragma once

#include "suri/conversation.h"
#include "text/chat/dialect.h"
#include "text/chat/syntax.h"
#include "text/marked_text.h"

namespace suri::chat {

struct Prompt {
  MarkedText text;
  ReplySyntax reply;
};

/// Throws `Error` if the request is invalid or the template refuses it.
Prompt make_prompt(const Dialect& dialect, const ChatRequest& request);

}  // namespace suri::chat
