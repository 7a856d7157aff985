#pragma once

// The kernels are embedded as PTX, NVIDIA's portable assembly, once for all devices and formats.
// Fitting one to its use is filling in numbers; the driver then compiles it, and caches the result.

#include <string>

#include "backends/cuda/chip.h"
#include "backends/gpu/launch.h"

namespace suri::cuda {

/// A module with just that kernel. Its settings are what kernels/ declares with `SURI_SETTING` or
/// tests with `SURI_IF`, except "sm", which comes from the chip.
std::string specialize(const gpu::Kernel& kernel, const Chip& chip);

}  // namespace suri::cuda
