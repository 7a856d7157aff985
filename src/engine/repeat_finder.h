#pragma once

#include <span>
#include <vector>

#include "suri/token.h"

namespace suri {

/// An earlier place in a sequence that looks like its end.
struct Repeat {
  /// The index of the token that came next then.
  int next = 0;
  /// How many tokens before that match, up to `RepeatFinder::kLongest`. Zero if there is no repeat.
  int length = 0;
};

/// Follows a growing sequence, in amortised constant time a token.
class RepeatFinder {
 public:
  static constexpr int kLongest = 32;

  /// The repeat at the end of `tokens`. If they do not continue those of the last call, it is still
  /// a true one, but a better one may be missed.
  Repeat find(std::span<const Token> tokens);

 private:
  /// Calls `visit(slot)` for each indexed run that ends `tokens`, shortest first.
  template <class Visit>
  void for_slots(std::span<const Token> tokens, const Visit& visit);

  /// By the hash of a run of tokens: where it last ended. Runs that collide overwrite each other,
  /// so every entry is checked before it is believed.
  std::vector<int> ends_;
  size_t indexed_ = 0;
  Repeat last_;
};

}  // namespace suri
