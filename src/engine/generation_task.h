#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "engine/channel.h"
#include "engine/sequence_limits.h"
#include "engine/task.h"
#include "sampling/grammar/constraint.h"
#include "text/tokenizer.h"

namespace suri {

/// A model's vocabulary as grammars need it, built by the first request that has one.
class GrammarTokens {
 public:
  /// Any thread may call this, always with the same arguments.
  const grammar::TokenIndex& get(const Tokenizer& tokenizer, int vocabulary);

  grammar::Compiler compiler;

 private:
  std::mutex mutex_;
  std::optional<grammar::TokenIndex> index_;
};

/// The task that answers `request` through `channel`. Throws if the request is invalid.
std::unique_ptr<Task> make_generation_task(Request request, const Tokenizer& tokenizer,
                                           GrammarTokens& grammar_tokens, const Limits& limits,
                                           std::shared_ptr<Channel> channel);

}  // namespace suri
