#pragma once

// Whether a model thinks, for how long, and where its thought goes.

#include <string>

#include "suri/conversation.h"
#include "suri/options.h"
#include "text/chat/dialect.h"

namespace suri::chat {

struct Thinking {
  /// All the template's variables, as a JSON object.
  std::string variables;
  /// A template that has no switch, and opens a thought anyway, is to have it closed.
  bool is_off = false;
  int budget = -1;
  ThoughtPlace place = ThoughtPlace::apart;
};

/// The options as the fields of a request. Throws `Error`, naming one that is invalid.
ChatRequest thinking_defaults(const LoadOptions& options);

/// The request wins over `defaults`, and within each the variables win over the other fields.
Thinking decide_thinking(const ChatRequest& request, const ChatRequest& defaults,
                         const Traits& traits);

}  // namespace suri::chat
