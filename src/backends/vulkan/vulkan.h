#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "program/backend.h"

namespace suri {

struct VulkanDeviceInfo {
  enum class Kind { discrete, integrated, software };

  std::string description;
  Kind kind = Kind::discrete;
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  /// Why it cannot be used, such as a missing feature; or empty.
  std::string problem;
};

/// In the driver's order. Empty if there is no loader or no driver.
std::vector<VulkanDeviceInfo> vulkan_devices();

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
};

/// Throws, naming the cause, if the device is missing or cannot be used.
std::unique_ptr<Backend> make_vulkan_backend(const VulkanOptions& options);

}  // namespace suri
