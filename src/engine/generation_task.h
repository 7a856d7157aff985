#pragma once

#include <memory>

#include "engine/channel.h"
#include "engine/grammar_tokens.h"
#include "engine/sequence_limits.h"
#include "engine/task.h"
#include "text/tokenizer.h"

namespace suri {

/// The task that answers `request` through `channel`. Throws if the request is invalid.
std::unique_ptr<Task> make_generation_task(Request request, const Tokenizer& tokenizer,
                                           GrammarTokens& grammar_tokens, const Limits& limits,
                                           std::shared_ptr<Channel> channel);

}  // namespace suri
