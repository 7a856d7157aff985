#pragma once

#include <span>
#include <vector>

#include "engine/scheduler.h"

namespace suri {

/// Guesses the next tokens of decoding sequences, for a step to check. How many it guesses depends
/// on counts, never on clocks, so that a run repeats exactly where rounding follows a step's shape.
class Guesser {
 public:
  virtual ~Guesser() = default;

  /// Sets the entries' `guesses`, within each one's `guess_room` and the step's spare rows.
  virtual void guess(std::span<Scheduler::Entry> running, const Scheduler::Load& load) = 0;
  /// Whether it reads the hidden state of every row, which a step must then keep.
  virtual bool reads_every_hidden_state() const { return false; }
  /// Whether it reads any result of the step before, so that steps must run one at a time.
  virtual bool reads_last_step() const { return false; }
};

/// The share of recent trials that succeeded.
class HitRate {
 public:
  /// `expected` counts as a few trials.
  explicit HitRate(double expected) : rate_(expected) {}

  double get() const { return rate_; }
  void record(bool hit);
  /// Closes a `share` of the distance to `expected`.
  void drift(double expected, double share) { rate_ += (expected - rate_) * share; }

 private:
  double rate_;
  int trials_ = 4;
};

/// The bytes of weights that one row is multiplied by.
struct RowBytes {
  explicit RowBytes(const Program& program);

  double total() const { return common + experts; }

  double common = 0;
  double experts = 0;
};

/// Decides which guesses are worth their rows. The unit of cost is a step of one row.
class GuessPolicy {
 public:
  /// For each guess that a sequence could make, its chance of being right if those before it are.
  using Chances = std::vector<double>;

  /// `row_cost` is as in `Backend`. `most` is as `LoadOptions::draft_tokens`, but not zero.
  /// `draft_cost` is that of a step of one row in the model that guesses.
  GuessPolicy(const Program& program, double row_cost, int most, double draft_cost);

  int room(const Scheduler::Entry& entry) const { return std::min(most_, entry.guess_room); }
  /// How many guesses each sequence should make: those that raise the expected tokens for the cost.
  std::vector<int> choose(std::span<const Chances> sequences, const Scheduler::Load& load) const;

 private:
  struct Choice {
    std::vector<int> counts;
    double tokens_for_cost = 0;
  };

  /// The best that adds at most `spare` to a step's `rows`, if each costs the same.
  Choice choose_within(std::span<const Chances> sequences, int rows, int spare) const;
  double step_cost(double rows) const { return 1 + row_cost_ * (rows - 1); }

  int most_;
  double row_cost_;
  double draft_cost_;
};

}  // namespace suri
