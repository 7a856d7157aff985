#pragma once

#include <chrono>
#include <utility>

namespace suri {

class Stopwatch {
 public:
  /// The seconds since construction or the last lap.
  double lap() {
    const Clock::time_point previous = std::exchange(start_, Clock::now());
    return std::chrono::duration<double>(start_ - previous).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace suri
