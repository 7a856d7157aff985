#pragma once

#include <mutex>
#include <optional>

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

}  // namespace suri
