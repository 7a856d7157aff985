#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "suri/conversation.h"
#include "suri/request.h"
#include "text/chat/syntax.h"

namespace suri::chat {

/// The functions of sampling/grammar/schema.h, which this layer may not include.
struct GrammarWriters {
  /// All of its calls draw on one budget.
  std::function<std::string(std::string_view schema_json, std::string_view rule_name)> schema_rules;
  std::string (*literal)(std::string_view text);
};

/// GBNF for a whole reply: any reasoning, then the calls that `request` demands, or content
/// that follows the grammar or schema of `content`. Throws `Error` if a schema cannot be enforced.
std::string reply_grammar(const ChatRequest& request, const Request& content,
                          const ReplySyntax& syntax, const GrammarWriters& writers);

}  // namespace suri::chat
