#pragma once

#include "server/http/field.h"

namespace suri::server {

/// The routes that read a request alike. Each is a bit, so that a set of them is a number.
enum Api : unsigned {
  kLlamaApi = 1U << 0,
  kChatApi = 1U << 1,
  kCompletionsApi = 1U << 2,
  kResponsesApi = 1U << 3,
  kAnthropicApi = 1U << 4,
  kKoboldApi = 1U << 5,
  kOllamaApi = 1U << 6,
  kEmbeddingApi = 1U << 7,
  kRerankApi = 1U << 8,
  kInfillApi = 1U << 9,
};

/// Throws if a member of `object` would change the result in a way that `api` cannot. Settings
/// forms send every field that they have, so a value that asks for nothing passes.
void refuse_unsupported(const Field& object, Api api);

/// The error for a field that cannot take effect.
[[noreturn]] void refuse(const Field& field, std::string_view reason);

}  // namespace suri::server
