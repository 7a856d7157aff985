#pragma once

#include <bit>
#include <filesystem>
#include <map>
#include <type_traits>
#include <vector>

#include "backends/vulkan/device.h"
#include "backends/vulkan/shaders.h"

namespace suri::vulkan {

/// A shader's 32-bit constant or parameter.
struct Word {
  Word(float value) : bits(std::bit_cast<uint32_t>(value)) {}
  template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T> Word(T value)
      : bits(static_cast<uint32_t>(value)) {}

  auto operator<=>(const Word&) const = default;  // NOLINT(modernize-use-nullptr)

  uint32_t bits;
};

using Words = std::vector<Word>;

inline Words joined(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A shader and its specialization constants, from number 0 on.
struct Kernel {
  Shader shader;
  Words constants;

  auto operator<=>(const Kernel&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Pipeline {
  Owned<VkDescriptorSetLayout> set_layout;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> handle;
};

/// Compiles each kernel when it is first wanted, through a cache that is kept on disk.
class Pipelines {
 public:
  /// With an empty `folder`, nothing is kept.
  Pipelines(const Device& device, const std::filesystem::path& folder);

  const Pipeline& get(const Kernel& kernel, size_t bindings);
  /// Replaces the file, if the cache has grown and the folder allows.
  void save();

 private:
  Pipeline compile(const Kernel& kernel, size_t bindings) const;

  const Device& device_;
  std::filesystem::path path_;
  Owned<VkPipelineCache> cache_;
  std::map<Kernel, Pipeline> pipelines_;
  size_t saved_pipelines_ = 0;
  size_t saved_checksum_ = 0;
};

}  // namespace suri::vulkan
