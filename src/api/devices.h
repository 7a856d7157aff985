#pragma once

#include <memory>

#include "runtime/placement.h"
#include "suri/options.h"

namespace suri {

/// The back ends that `LoadOptions::device` comes to.
struct OpenDevices {
  /// Throws if the device is unknown, or is named and cannot be used.
  explicit OpenDevices(const LoadOptions& options);

  Devices get() const { return {cpu.get(), gpu.get()}; }

  int threads;
  std::unique_ptr<Backend> cpu;
  /// May be null.
  std::unique_ptr<Backend> gpu;
  /// The choice was left to suri.
  bool automatic = false;
};

}  // namespace suri
