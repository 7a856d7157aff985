#include "backends/vulkan/shaders.h"

#include <initializer_list>

#include "backends/vulkan/matrix_extension.h"
#include "backends/vulkan/spirv.h"

namespace suri::vulkan {
namespace {

/// In the order of `Shader`.
constexpr std::initializer_list<std::initializer_list<uint32_t>> kSpirv = {
    {
#include "shaders/attention.inc"
    },
    {
#include "shaders/embed.inc"
    },
    {
#include "shaders/gather.inc"
    },
    {
#include "shaders/group_experts.inc"
    },
    {
#include "shaders/merge_attention.inc"
    },
    {
#include "shaders/mix_experts.inc"
    },
    {
#include "shaders/norm.inc"
    },
    {
#include "shaders/prepare_bytes.inc"
    },
    {
#include "shaders/prepare_halves.inc"
    },
    {
#include "shaders/product_matrix.inc"
    },
    {
#include "shaders/product_strip.inc"
    },
    {
#include "shaders/product_strip_integer.inc"
    },
    {
#include "shaders/product_tile.inc"
    },
    {
#include "shaders/product_tile_integer.inc"
    },
    {
#include "shaders/rope_store.inc"
    },
    {
#include "shaders/route.inc"
    },
};

/// The `constant_id` of `kM` in product_matrix.comp.
constexpr uint32_t kMatrixRowsConstant = 19;

}  // namespace

std::vector<uint32_t> spirv_of(Shader shader) {
  Spirv code(kSpirv.begin()[static_cast<int>(shader)]);
  keep_fused_products_whole(code);
  if (shader == Shader::product_matrix) use_khr_matrices(code, kMatrixRowsConstant);
  return code.words();
}

}  // namespace suri::vulkan
