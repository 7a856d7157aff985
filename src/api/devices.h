#pragma once

#include <memory>
#include <vector>

#include "runtime/placement.h"
#include "suri/options.h"

namespace suri {

/// The back ends that `LoadOptions::device` comes to.
struct OpenDevices {
  /// Throws if the device is unknown, or is named and cannot be used.
  explicit OpenDevices(const LoadOptions& options);

  Devices get() const;

  int threads;
  /// In the order of `Devices`.
  std::vector<std::unique_ptr<Backend>> backends;
  /// The choice was left to suri.
  bool automatic = false;
};

}  // namespace suri
