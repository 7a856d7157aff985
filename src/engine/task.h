#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/chore.h"
#include "engine/picture.h"
#include "engine/spans.h"
#include "sampling/logits.h"
#include "suri/token.h"

namespace suri {

/// A sequence to compute, and what to do with its rows. Only the engine's thread uses it.
class Task : public Spans {
 public:
  virtual ~Task() = default;

  virtual bool cancelled() const = 0;
  /// Work begins, with `cached` tokens already computed. Called again after each pause. It must not
  /// throw.
  virtual void start(int /*cached*/) {}
  /// A step has ended, and its first `count` positions are computed.
  virtual void note_computed(int /*count*/) {}
  /// Receives the result for position `wanted_begin`, which it may overwrite. It may add a token,
  /// and move `wanted_end`. Or it may remove tokens, to receive the last one's result again.
  virtual void take(std::span<float> row) = 0;
  /// Does exactly what `take` would, if the row's best logits are enough for that.
  virtual bool try_take(Shortlist& /*shortlist*/) { return false; }
  /// Passes on what it has made of its rows. The engine picks a time when that holds up no step.
  virtual void report() {}

  /// Null, or what its next `take` will do first unless another thread has done it by then.
  virtual std::shared_ptr<Chore> chore() const { return nullptr; }
  /// How long its chores have been taking.
  virtual double chore_seconds() const { return 0; }

  /// The most tokens that it could use as guesses, after its next one.
  virtual int guess_limit() const { return 0; }
  /// The token that it would add after `guesses` if `row` were the model's logits there. This has
  /// no effect on what it does add.
  virtual std::optional<Token> imitate(std::span<float> /*row*/,
                                       std::span<const Token> /*guesses*/) {
    return std::nullopt;
  }
  /// The same token, if the row's best logits are enough to tell.
  virtual std::optional<Token> imitate(Shortlist& /*shortlist*/,
                                       std::span<const Token> /*guesses*/) {
    return std::nullopt;
  }

  /// Whether, once all its tokens are computed, it will `shift` and start again.
  virtual bool wants_shift() const { return false; }
  /// Replaces its tokens with fewer. It has no lease meanwhile.
  virtual void shift() {}

  // Exactly one of these is called last. Otherwise a task is done when all its tokens are computed.
  virtual void complete() = 0;
  virtual void abandon() = 0;
  virtual void fail(const std::string& message) = 0;

  /// How many of its tokens may come from a cache.
  int reusable() const {
    return uses_cache ? std::min({wanted_begin, revocable_from, length() - 1}) : 0;
  }

  /// The pictures that have rows at `position` or later.
  std::span<Picture> pictures_from(int position) {
    return {std::ranges::upper_bound(pictures, position, {}, &Picture::end), pictures.end()};
  }

  /// In order.
  std::vector<Picture> pictures;
  /// For each of the model's adapters; see `Adapt`.
  std::vector<float> strengths;
  /// Empty if every token is of type 0.
  std::vector<int> token_types;
  /// The positions whose results are still wanted. The engine moves `wanted_begin` on.
  int wanted_begin = 0;
  int wanted_end = 0;
  /// The first position whose result it may want again. It never decreases.
  int revocable_from = std::numeric_limits<int>::max();
  /// Where the first message of a chat's prompt ends, the user's last one, and the last two, in
  /// order. A later prompt is likely to depart just after one of them.
  std::vector<int> turn_ends;
  /// Logits, or else hidden states.
  bool wants_logits = true;
  bool uses_cache = true;
  /// The disk has had its turn, and the task has not started since.
  bool is_restored = false;
  /// See `Request`.
  std::string cache_namespace;
  /// The scheduler numbers the requests, of which each may have several tasks.
  uint64_t request = 0;

  /// The engine counts these.
  struct Guessed {
    int made = 0;
    int right = 0;
  } guessed;
};

}  // namespace suri
