#pragma once

// Reads compiled shaders, and edits them for what the GLSL compiler cannot express.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace suri::vulkan {

/// A module, taken apart into its instructions.
struct Spirv {
  enum Opcode : uint32_t {
    op_name = 5,
    op_extension = 10,
    op_ext_inst = 12,
    op_capability = 17,
    op_type_float = 22,
    op_constant_true = 41,
    op_constant = 43,
    op_decorate = 71,
    op_matrix_type_khr = 4456,
    op_matrix_load_khr = 4457,
    op_matrix_store_khr = 4458,
    op_matrix_multiply_add_khr = 4459,
    op_matrix_type_nv = 5358,
    op_matrix_load_nv = 5359,
    op_matrix_store_nv = 5360,
    op_matrix_multiply_add_nv = 5361,
  };

  struct Instruction {
    uint32_t opcode = 0;
    std::vector<uint32_t> operands;
  };

  /// A specialization constant: what instructions call it, and its `constant_id`.
  struct Constant {
    uint32_t id = 0;
    uint32_t number = 0;
  };

  explicit Spirv(std::span<const uint32_t> words);

  std::vector<uint32_t> words() const;
  /// The one for a setting, which must exist: "low_bits" is `kLowBits` in the shader.
  Constant constant(std::string_view setting) const;
  /// The least id that is not in use.
  uint32_t& id_bound() { return header[3]; }

  std::vector<uint32_t> header;
  std::vector<Instruction> instructions;
};

/// Marks every `fma` as precise, which glslang does only for operators. A driver may otherwise
/// split it and regroup the sums, differently in each kernel, and a row would depend on its batch.
void keep_fused_products_whole(Spirv& code);

}  // namespace suri::vulkan
