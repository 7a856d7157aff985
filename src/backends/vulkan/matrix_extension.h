#pragma once

// VK_KHR_cooperative_matrix, which is newer than Debian 12's headers and shader compilers.

#include <cstdint>
#include <optional>

#include "backends/vulkan/instance.h"
#include "backends/vulkan/spirv.h"

namespace suri::vulkan {

inline constexpr const char* kMatrixExtension = "VK_KHR_cooperative_matrix";

/// VkPhysicalDeviceCooperativeMatrixFeaturesKHR
struct MatrixFeatures {
  int32_t sType = 1000506000;
  void* pNext = nullptr;
  VkBool32 matrices = VK_FALSE;
  VkBool32 robust_access = VK_FALSE;
};

/// A subgroup multiplies `m` by `k` halves with `k` by `n` halves, and sums in floats.
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;
};

/// The largest of the device's shapes that product_matrix.comp can use.
std::optional<MatrixShape> find_matrix_shape(const Instance& instance, VkPhysicalDevice device);

/// Rewrites SPIR-V that uses SPV_NV_cooperative_matrix for the KHR extension, whose types also say
/// which operand they are. Float matrices are sums; a matrix of halves is the left operand if its
/// number of rows is the constant `m_id`, and otherwise the right one.
void use_khr_matrices(Spirv& code, uint32_t m_id);

}  // namespace suri::vulkan
