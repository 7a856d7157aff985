#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/channel.h"
#include "engine/grammar_tokens.h"
#include "engine/sequence_limits.h"
#include "engine/task.h"
#include "text/tokenizer.h"

namespace suri {

/// A task for each choice of each prompt, in that order, and the channels that they answer through.
struct GenerationTasks {
  std::vector<std::unique_ptr<Task>> tasks;
  std::vector<std::shared_ptr<Channel>> channels;
};

/// Throws if the request is invalid.
GenerationTasks make_generation_tasks(Request request, Fanout fanout, const Tokenizer& tokenizer,
                                      GrammarTokens& grammar_tokens, const Limits& limits,
                                      const std::function<void()>& on_update);

}  // namespace suri
