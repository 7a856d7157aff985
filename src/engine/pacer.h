#pragma once

#include <span>

#include "engine/scheduler.h"

namespace suri {

/// Keeps a sequence whose tokens are costly to choose from slowing the others, by having it sit out
/// steps. That changes when its rows are computed, and never what they are. A sequence that runs
/// alone never sits out, so its steps do not depend on any clock.
///
/// A sequence *lags* while it has a chore that would outlast a step. It *rests* after it has taken
/// much of the engine's own thread, for so long that all such sequences together get at most a
/// third of the time, in equal parts. Only sequences that cost far more than another rest for it.
class Pacer {
 public:
  /// Sets each entry's `sits_out` and `may_guess`. At least one entry does not sit out.
  void choose(std::span<Scheduler::Entry> running);
  /// Giving `entry` its results took this much of the engine's thread.
  void charge(Scheduler::Entry& entry, double seconds);
  /// Comes after the step's charges. `seconds` is the model's part of it.
  void end_step(double seconds);

 private:
  /// The model's time so far.
  double clock_ = 0;
  double last_step_seconds_ = 0;
  /// The sequences that were charged for their last turn.
  int costly_ = 0;
  double charged_in_step_ = 0;
};

}  // namespace suri
