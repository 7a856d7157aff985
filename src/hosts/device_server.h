#pragma once

#include <functional>
#include <mutex>

#include "hosts/links.h"
#include "program/backend.h"

namespace suri::hosts {

struct ServedDevice {
  Backend& backend;
  const Program& program;
  /// A rank's devices load in turn, because verifying a GPU uses the CPU's back end.
  std::mutex& loading;
  /// Throws if the device would compute a cut wrongly.
  std::function<void(const Cut&)> verify;
  /// Comes last, and frees all that the other fields refer to.
  std::function<void()> close;
};

/// Does what rank 0 asks on a channel, until it closes that or leaves.
void serve_device(Links& links, int channel, const ServedDevice& device);

}  // namespace suri::hosts
