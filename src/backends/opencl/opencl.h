#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "program/backend.h"
#include "program/gpu_info.h"

namespace suri {

/// Those of each platform in turn. Empty if there is no loader or no driver.
std::vector<GpuInfo> opencl_devices();

struct OpenclOptions {
  /// Into `opencl_devices()`.
  int device = 0;
  /// Compute each row by the same arithmetic, whatever else is in its batch.
  bool deterministic = false;
};

/// Throws, naming the cause, if the device is missing or cannot be used.
std::unique_ptr<Backend> make_opencl_backend(const OpenclOptions& options);

}  // namespace suri
