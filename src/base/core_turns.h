#pragma once

#include <chrono>
#include <cstdint>

namespace suri {

/// How long a worker should rest each time that it has held up its pool: not at all at first, and
/// then twice as long for each time that follows soon after a rest.
class Rests {
 public:
  using Clock = std::chrono::steady_clock;

  Clock::duration next(Clock::time_point now);

 private:
  Clock::time_point forgiven_at_;
  Clock::duration next_{};
};

/// Lets a worker share its core with other programs without holding up its pool.
///
/// The system would stop the worker anywhere, most likely in a piece of work that the other threads
/// must then wait for. So the worker offers its core between pieces, before its time is up.
class CoreTurns {
 public:
  using Clock = Rests::Clock;

  bool is_over(Clock::time_point now) const { return now > turn_end_; }
  /// Offers the core and begins a new turn. The worker must hold no work.
  void give_way();
  /// Call this after keeping the pool waiting. If the system stopped the worker during this turn,
  /// it rests while the others do its share.
  void step_aside_if_stopped();

 private:
  void begin_turn();

  Clock::time_point turn_end_;
  int64_t stops_ = 0;  // of this thread, when the turn began
  Rests rests_;
};

}  // namespace suri
