#include "engine/pacer.h"

#include <algorithm>

namespace suri {
namespace {

/// Choosing a token with usual settings, from the largest vocabularies, takes well under this.
constexpr double kFreeSecondsPerRow = 0.0005;
/// The model's time that pays for each second beyond that.
constexpr double kRestPerSecond = 2;

}  // namespace

bool Pacer::has_slow_chores(const Scheduler::Entry& entry) const {
  return entry.task->chore_seconds() > std::max(kFreeSecondsPerRow, last_step_seconds_);
}

bool Pacer::lags(const Scheduler::Entry& entry) const {
  const std::shared_ptr<Chore> chore = entry.task->chore();
  return chore && !chore->done() && has_slow_chores(entry);
}

void Pacer::choose(std::span<Scheduler::Entry> running) {
  const auto mark = [&] {
    bool any_goes_on = false;
    for (Scheduler::Entry& entry : running) {
      entry.sits_out = rests(entry) || lags(entry);
      // Each guess that is right needs its chore done at once.
      entry.may_guess = running.size() == 1 || !has_slow_chores(entry);
      any_goes_on |= !entry.sits_out;
    }
    return any_goes_on;
  };
  if (running.empty() || mark()) return;
  clock_ = std::max(clock_, paid_at_);  // nobody is left to gain from a rest
  if (!mark()) running.front().sits_out = false;
}

void Pacer::charge(Scheduler::Entry& entry, double seconds) {
  const auto rows = static_cast<double>(entry.results + entry.guesses.size());
  const double excess = seconds - kFreeSecondsPerRow * rows;
  if (rows == 0 || excess <= 0) return;
  paid_at_ = std::max(paid_at_, clock_) + kRestPerSecond * excess;
  entry.rests_until = paid_at_;
}

void Pacer::end_step(double seconds) {
  clock_ += seconds;
  last_step_seconds_ = seconds;
}

}  // namespace suri
