#pragma once

#include <span>
#include <string>
#include <vector>

#include "suri/token.h"

namespace suri {

/// A sequence to compute, and what to do with its rows. Only the engine's thread uses it.
class Task {
 public:
  virtual ~Task() = default;

  virtual bool cancelled() const = 0;
  /// Work begins, with `cached` tokens already computed. Called again after each pause.
  virtual void start(int /*cached*/) {}
  /// Receives the result for position `wanted_begin`, which it may overwrite. It may add a token,
  /// and move `wanted_end`.
  virtual void take(std::span<float> row) = 0;

  // Exactly one of these is called last. A task is done when all its tokens are computed.
  virtual void complete() = 0;
  virtual void abandon() = 0;
  virtual void fail(const std::string& message) = 0;

  std::vector<Token> tokens;
  /// Empty if every token is of type 0.
  std::vector<int> token_types;
  /// The positions whose results are still wanted. The engine moves `wanted_begin` on.
  int wanted_begin = 0;
  int wanted_end = 0;
  /// Logits, or else hidden states.
  bool wants_logits = true;
  bool uses_cache = true;
};

}  // namespace suri
