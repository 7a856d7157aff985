#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "backends/vulkan/spirv.h"

namespace suri::vulkan {

/// A file of shaders/, or a variant of one, as cmake/vulkan.cmake compiles and names it.
struct Shader {
  std::string_view name;
  std::initializer_list<uint32_t> words;
};

std::span<const Shader> all_shaders();

/// With `teams`, shaders that include team.glsl share their loads within subgroups.
Spirv spirv_of(std::string_view name, bool teams);

}  // namespace suri::vulkan
