#pragma once

#include <filesystem>
#include <map>

#include "backends/vulkan/device.h"

namespace suri::vulkan {

struct Pipeline {
  Owned<VkDescriptorSetLayout> set_layout;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> handle;
};

/// Compiles each kernel once, through a cache that is kept on disk.
class Pipelines {
 public:
  /// With an empty `folder`, nothing is kept.
  Pipelines(const Device& device, const std::filesystem::path& folder);

  void compile(const gpu::Launches& launches);
  const Pipeline& get(const gpu::Kernel& kernel) const { return pipelines_.at(kernel); }

 private:
  Pipeline compile(const gpu::Kernel& kernel, size_t bindings) const;
  /// Replaces the file, if the cache has changed and the folder allows.
  void save();

  const Device& device_;
  std::filesystem::path path_;
  Owned<VkPipelineCache> cache_;
  std::map<gpu::Kernel, Pipeline> pipelines_;
  size_t saved_checksum_ = 0;
};

}  // namespace suri::vulkan
