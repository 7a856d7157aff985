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

enum Opcode : uint32_t {
  op_extension = 10,
  op_capability = 17,
  op_type_float = 22,
  op_constant_true = 41,
  op_constant = 43,
  op_decorate = 71,
  op_type_khr = 4456,
  op_load_khr = 4457,
  op_store_khr = 4458,
  op_multiply_add_khr = 4459,
  op_type_nv = 5358,
  op_load_nv = 5359,
  op_store_nv = 5360,
  op_multiply_add_nv = 5361,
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

std::vector<uint32_t> with_khr_matrices(std::span<const uint32_t> code, uint32_t m_constant) {
  constexpr size_t kHeaderWords = 5;
  constexpr size_t kIdBound = 3;
  constexpr uint32_t kSpecId = 1;
  constexpr uint32_t kCapabilityNv = 5357;
  constexpr uint32_t kCapabilityKhr = 6022;
  constexpr std::string_view kExtensionNv = "SPV_NV_cooperative_matrix";
  constexpr std::string_view kExtensionKhr = "SPV_KHR_cooperative_matrix";
  static_assert(kExtensionNv.size() / 4 == kExtensionKhr.size() / 4);

  std::vector<uint32_t> out(code.begin(), code.begin() + kHeaderWords);
  const auto emit = [&](uint32_t opcode, const std::vector<uint32_t>& operands) {
    out.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | opcode);
    out.insert(out.end(), operands.begin(), operands.end());
  };
  // The new constants 0, 1 and 2 name the three uses, and also row-major and column-major order.
  const uint32_t zero_id = code[kIdBound];
  uint32_t m_id = 0;
  uint32_t half_id = 0;
  std::set<uint32_t> true_ids;
  std::map<uint32_t, uint32_t> type_of_constant;

  for (code = code.subspan(kHeaderWords); !code.empty(); code = code.subspan(code[0] >> 16)) {
    uint32_t opcode = code[0] & 0xFFFF;
    std::vector<uint32_t> operands(code.begin() + 1, code.begin() + (code[0] >> 16));
    // NV has the stride and then whether columns are major; KHR has the order and then the stride.
    const auto reorder = [&](size_t at) {
      operands[at + 1] = std::exchange(operands[at], zero_id + true_ids.count(operands[at + 1]));
    };
    switch (opcode) {
      case op_capability:
        if (operands[0] == kCapabilityNv) operands[0] = kCapabilityKhr;
        break;
      case op_extension:
        if (reinterpret_cast<const char*>(operands.data()) == kExtensionNv) {
          std::memcpy(operands.data(), kExtensionKhr.data(), kExtensionKhr.size());
        }
        break;
      case op_decorate:
        if (operands[1] == kSpecId && operands[2] == m_constant) m_id = operands[0];
        break;
      case op_type_float:
        if (operands[1] == 16) half_id = operands[0];
        break;
      case op_constant_true:
        true_ids.insert(operands[1]);
        break;
      case op_constant:
        type_of_constant[operands[1]] = operands[0];
        break;
      case op_type_nv:  // result, component, scope, rows, columns
        for (; out[kIdBound] < zero_id + 3; ++out[kIdBound]) {
          emit(op_constant,
               {type_of_constant.at(operands[2]), out[kIdBound], out[kIdBound] - zero_id});
        }
        operands.push_back(zero_id + (operands[1] != half_id ? 2 : operands[3] == m_id ? 0 : 1));
        opcode = op_type_khr;
        break;
      case op_load_nv:
        reorder(3);
        opcode = op_load_khr;
        break;
      case op_store_nv:
        reorder(2);
        opcode = op_store_khr;
        break;
      case op_multiply_add_nv:
        opcode = op_multiply_add_khr;
        break;
      default:
        break;
    }
    emit(opcode, operands);
  }
  return out;
}

}  // namespace suri::vulkan
