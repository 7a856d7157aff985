#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "suri/cancel.h"

namespace suri::hub {

/// The longest that any wait goes without asking the `CancelScope`.
inline constexpr std::chrono::milliseconds kCancelInterval{50};

/// Sleeps, or throws `Cancelled`.
inline void pause_for(std::chrono::milliseconds duration) {
  for (; duration.count() > 0; duration -= kCancelInterval) {
    CancelScope::check();
    std::this_thread::sleep_for(std::min(duration, kCancelInterval));
  }
}

}  // namespace suri::hub
