#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/switches.h"
#include "program/backend.h"
#include "program/gpu_info.h"

namespace suri {

/// In the driver's order. Empty if there is no loader or no driver.
std::vector<GpuInfo> vulkan_devices();

struct VulkanOptions {
  /// Into `vulkan_devices()`.
  int device = 0;
  /// Compute each row by the same arithmetic, whatever else is in its batch.
  bool deterministic = false;
  /// If positive, no buffer is larger than this, as on a device with such a limit.
  uint64_t buffer_limit = 0;
  /// Use no optional feature, even where the device has it.
  bool baseline = false;
  /// Where compiled pipelines are kept between runs; or empty. It need not exist or be writable.
  std::string pipeline_folder;
  gpu::Switches switches;
};

/// Part of the name, and so of the identity, of a back end that uses cooperative matrices.
inline constexpr std::string_view kWithMatrices = ", cooperative matrices";

/// Throws, naming the cause, if the device is missing or cannot be used.
std::unique_ptr<Backend> make_vulkan_backend(const VulkanOptions& options);

}  // namespace suri
