#include "engine/pacer.h"

#include <algorithm>

namespace suri {
namespace {

/// Choosing a token with usual settings, from the largest vocabularies, takes well under this.
constexpr double kFreeSecondsPerRow = 0.0005;
/// The model's time that pays for each second beyond that.
constexpr double kRestPerSecond = 2;

/// A cost that is this many times another is far greater.
constexpr double kFarMore = 8;

}  // namespace

void Pacer::choose(std::span<Scheduler::Entry> running) {
  if (running.empty()) return;
  double least_excess = running.front().excess_seconds;
  double longest_chore = 0;
  costly_ = 0;
  for (const Scheduler::Entry& entry : running) {
    least_excess = std::min(least_excess, entry.excess_seconds);
    longest_chore = std::max(longest_chore, entry.task->chore_seconds());
    costly_ += entry.excess_seconds > 0 ? 1 : 0;
  }
  // Rather than wait behind far longer chores, a sequence does its own and is charged for them.
  const double slow_chore =
      std::max({kFreeSecondsPerRow, last_step_seconds_, longest_chore / kFarMore});

  for (const bool with_rests : {true, false}) {
    bool any_goes_on = false;
    for (Scheduler::Entry& entry : running) {
      const std::shared_ptr<Chore> chore = entry.task->chore();
      const bool is_slow = entry.task->chore_seconds() > slow_chore;
      const bool lags = is_slow && chore && !chore->done();
      const bool rests =
          entry.rests_until > clock_ && entry.excess_seconds > kFarMore * least_excess;
      entry.sits_out = lags || (rests && with_rests);
      // Each guess that is right needs its chore done at once.
      entry.may_guess = running.size() == 1 || !is_slow;
      any_goes_on |= !entry.sits_out;
    }
    if (any_goes_on) return;
  }
  running.front().sits_out = false;
}

void Pacer::charge(Scheduler::Entry& entry, double seconds) {
  const auto rows = static_cast<double>(entry.results + entry.guesses.size());
  if (rows == 0) return;
  entry.excess_seconds = std::max(0.0, seconds - kFreeSecondsPerRow * rows);
  // Those that were charged in one step come back in different ones.
  const double owed = entry.excess_seconds * std::max(costly_, 1) + charged_in_step_;
  entry.rests_until = clock_ + kRestPerSecond * owed;
  charged_in_step_ += entry.excess_seconds;
}

void Pacer::end_step(double seconds) {
  clock_ += seconds;
  last_step_seconds_ = seconds;
  charged_in_step_ = 0;
}

}  // namespace suri
