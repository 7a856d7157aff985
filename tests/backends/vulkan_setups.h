#pragma once

// The Vulkan device under test: the one that SURI_TEST_DEVICE numbers, or else the first GPU, or
// else a software device. Any message from the validation layer fails the running test.

#include <memory>

#include "program/backend.h"

namespace suri::testing {

enum class VulkanSetup {
  as_it_is,
  /// Buffers of 1 MiB, small grids and short submissions.
  small,
  baseline,
  /// With the kernels sized for a GPU, even on a software device.
  gpu_tuning,
};

/// Null if there is no device. Back ends of one set-up share their compiled shaders.
std::unique_ptr<Backend> vulkan_backend(VulkanSetup setup, bool deterministic);

/// The reason to give for a skip, which ctest looks for.
inline constexpr const char* kNoVulkan = "Vulkan is not tested: there is no device";

}  // namespace suri::testing
