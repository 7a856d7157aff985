#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/gpu/switches.h"
#include "program/backend.h"
#include "program/gpu_info.h"

namespace suri {

/// In the driver's order. Empty if there is no driver; one that is broken or too old gives one
/// entry, with that problem. Asking a GPU what is free wakes it, which is slow and takes some of
/// its memory, so that is left at zero unless `with_free_bytes`.
std::vector<GpuInfo> cuda_devices(bool with_free_bytes);

/// The kernel's fault after which CUDA refuses all work in this process, or empty.
std::string cuda_fault();

struct CudaOptions {
  /// Into `cuda_devices()`.
  int device = 0;
  /// Compute each row by the same arithmetic, whatever else is in its batch.
  bool deterministic = false;
  /// "sm_75" or "sm_86", to use only what such a card has; or empty.
  std::string paths;
  gpu::Switches switches;
};

/// Throws, naming the cause, if the device is missing or cannot be used.
std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options);

}  // namespace suri
