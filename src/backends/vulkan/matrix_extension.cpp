#include "backends/vulkan/matrix_extension.h"

#include <cstring>
#include <map>
#include <set>
#include <utility>

namespace suri::vulkan {
namespace {

/// VkCooperativeMatrixPropertiesKHR
struct MatrixProperties {
  static constexpr int32_t kHalf = 0;
  static constexpr int32_t kFloat = 1;
  static constexpr int32_t kSubgroup = 3;

  int32_t sType = 1000506001;
  void* pNext = nullptr;
  int32_t m = 0, n = 0, k = 0;
  int32_t left_type = 0, right_type = 0, addend_type = 0, result_type = 0;
  VkBool32 saturates = VK_FALSE;
  int32_t scope = 0;
};

}  // namespace

std::optional<MatrixShape> find_matrix_shape(const Instance& instance, VkPhysicalDevice device) {
  const auto query =
      instance.function<VkResult (*)(VkPhysicalDevice, uint32_t*, MatrixProperties*)>(
          "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  if (query == nullptr) return {};
  const auto is_usable = [](int size) { return size == 8 || size == 16; };
  std::optional<MatrixShape> best;
  for (const MatrixProperties& shape : list_of<MatrixProperties>(
           [&](uint32_t*count, MatrixProperties*items) { query(device, count, items); })) {
    if (shape.left_type == MatrixProperties::kHalf && shape.right_type == MatrixProperties::kHalf &&
        shape.addend_type == MatrixProperties::kFloat &&
        shape.result_type == MatrixProperties::kFloat && shape.saturates == VK_FALSE &&
        shape.scope == MatrixProperties::kSubgroup && is_usable(shape.m) && is_usable(shape.n) &&
        (is_usable(shape.k) || shape.k == 32) &&
        (!best || shape.m * shape.n * shape.k > best->m * best->n * best->k)) {
      best = {shape.m, shape.n, shape.k};
    }
  }
  return best;
}

void use_khr_matrices(Spirv& code, uint32_t m_id) {
  constexpr uint32_t kCapabilityNv = 5357;
  constexpr uint32_t kCapabilityKhr = 6022;
  constexpr std::string_view kExtensionNv = "SPV_NV_cooperative_matrix";
  constexpr std::string_view kExtensionKhr = "SPV_KHR_cooperative_matrix";
  static_assert(kExtensionNv.size() / 4 == kExtensionKhr.size() / 4);

  // The new constants 0, 1 and 2 name the three uses, and also row-major and column-major order.
  const uint32_t zero_id = code.id_bound();
  uint32_t half_id = 0;
  std::set<uint32_t> true_ids;
  std::map<uint32_t, uint32_t> type_of_constant;

  for (Spirv::Instruction& instruction : std::exchange(code.instructions, {})) {
    uint32_t& opcode = instruction.opcode;
    std::vector<uint32_t>& operands = instruction.operands;
    // NV has the stride and then whether columns are major; KHR has the order and then the stride.
    const auto reorder = [&](size_t at) {
      operands[at + 1] = std::exchange(operands[at], zero_id + true_ids.count(operands[at + 1]));
    };
    switch (opcode) {
      case Spirv::op_capability:
        if (operands[0] == kCapabilityNv) operands[0] = kCapabilityKhr;
        break;
      case Spirv::op_extension:
        if (reinterpret_cast<const char*>(operands.data()) == kExtensionNv) {
          std::memcpy(operands.data(), kExtensionKhr.data(), kExtensionKhr.size());
        }
        break;
      case Spirv::op_type_float:
        if (operands[1] == 16) half_id = operands[0];
        break;
      case Spirv::op_constant_true:
        true_ids.insert(operands[1]);
        break;
      case Spirv::op_constant:
        type_of_constant[operands[1]] = operands[0];
        break;
      case Spirv::op_matrix_type_nv:  // result, component, scope, rows, columns
        for (uint32_t& id = code.id_bound(); id < zero_id + 3; ++id) {
          code.instructions.push_back(
              {Spirv::op_constant, {type_of_constant.at(operands[2]), id, id - zero_id}});
        }
        operands.push_back(zero_id + (operands[1] != half_id ? 2 : operands[3] == m_id ? 0 : 1));
        opcode = Spirv::op_matrix_type_khr;
        break;
      case Spirv::op_matrix_load_nv:
        reorder(3);
        opcode = Spirv::op_matrix_load_khr;
        break;
      case Spirv::op_matrix_store_nv:
        reorder(2);
        opcode = Spirv::op_matrix_store_khr;
        break;
      case Spirv::op_matrix_multiply_add_nv:
        opcode = Spirv::op_matrix_multiply_add_khr;
        break;
      default:
        break;
    }
    code.instructions.push_back(std::move(instruction));
  }
}

}  // namespace suri::vulkan
