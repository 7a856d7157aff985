#pragma once

#include <cstdint>
#include <optional>

#include "server/http/field.h"
#include "server/http/json_text.h"
#include "suri/model.h"

namespace suri::server {

/// What Anthropic's `context_management` took out of a conversation.
struct ContextEdits {
  /// An entry for each edit that changed something, as a reply lists them.
  JsonText applied = JsonText::list();
  int64_t cleared_tokens = 0;
};

/// Clears old thinking and tool results from `conversation`, if the request asks for that.
std::optional<ContextEdits> edit_context(const Field& body, const Vocabulary& vocabulary,
                                         ChatRequest& conversation);

}  // namespace suri::server
