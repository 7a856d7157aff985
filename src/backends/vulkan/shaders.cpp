#include "backends/vulkan/shaders.h"

#include <algorithm>
#include <cassert>
#include <string>

#include "backends/vulkan/matrix_extension.h"

namespace suri::vulkan {
namespace {

const std::initializer_list<Shader> kShaders = {
#include "shaders/all.inc"
};

const Shader* find_shader(std::string_view name) {
  return std::find_if(kShaders.begin(), kShaders.end(),
                      [&](const Shader& shader) { return shader.name == name; });
}

}  // namespace

std::span<const Shader> all_shaders() { return kShaders; }

Spirv spirv_of(std::string_view name, bool teams) {
  const Shader* shader = find_shader(std::string(name) + "_teams");
  if (!teams || shader == kShaders.end()) shader = find_shader(name);
  assert(shader != kShaders.end());
  Spirv code(shader->words);
  keep_fused_products_whole(code);
  if (name == "product_matrix") use_khr_matrices(code, code.constant("m").id);
  return code;
}

}  // namespace suri::vulkan
