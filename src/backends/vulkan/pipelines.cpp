#include "backends/vulkan/pipelines.h"

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "backends/vulkan/shaders.h"
#include "base/error.h"
#include "base/os/file_system.h"
#include "base/output_file.h"

namespace suri::vulkan {
namespace {

/// The least that a device may allow.
constexpr uint32_t kParameterBytes = 128;
/// A cache keeps the kernels of old versions too, so past this size it starts afresh.
constexpr uintmax_t kLargestCacheBytes = uintmax_t{256} << 20;

// The file is a checksum and then the driver's data. Drivers check only their data's header, and
// some crash on damage beyond it.
size_t checksum_of(std::string_view data) { return std::hash<std::string_view>()(data); }

std::string read_cache(const std::filesystem::path& path) {
  std::error_code missing;
  const uintmax_t size = os::file_size(path, missing);
  size_t checksum = 0;
  if (missing || size <= sizeof checksum || size > kLargestCacheBytes) return {};
  std::string data(size - sizeof checksum, '\0');
  try {
    const os::File file = os::File::open_regular(path);
    file.read_at(0, {reinterpret_cast<char*>(&checksum), sizeof checksum});
    file.read_at(sizeof checksum, data);
  } catch (const Error&) {
    return {};
  }
  return checksum == checksum_of(data) ? data : "";
}

void write_cache(const std::filesystem::path& path, std::string_view data, size_t checksum) {
  std::error_code error;
  os::create_directories(path.parent_path(), error);
  try {
    OutputFile file(path);
    file.append({reinterpret_cast<const char*>(&checksum), sizeof checksum});
    file.append(data);
    file.publish();
  } catch (const Error&) {
    return;  // the next start is only slower
  }
}

}  // namespace

Pipelines::Pipelines(const Device& device, const std::filesystem::path& folder) : device_(device) {
  const VkPhysicalDeviceProperties& properties = device.physical.properties;
  // A driver ignores the data of another version of itself.
  if (!folder.empty()) {
    path_ = folder / os::to_path(format("vulkan-{:04x}-{:04x}.bin", properties.vendorID,
                                        properties.deviceID));
  }
  const std::string data = read_cache(path_);
  saved_checksum_ = checksum_of(data);
  cache_ =
      device.make(device.api.vkCreatePipelineCache, device.api.vkDestroyPipelineCache,
                  VkPipelineCacheCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                            .initialDataSize = data.size(),
                                            .pInitialData = data.empty() ? nullptr : data.data()},
                  "make a pipeline cache");
}

void Pipelines::compile(const gpu::Launches& launches) {
  const size_t known = pipelines_.size();
  for (const gpu::Launch& launch : launches) {
    if (pipelines_.contains(launch.kernel)) continue;
    pipelines_.emplace(launch.kernel,
                       compile(launch.kernel, launch.reads.size() + launch.writes.size()));
  }
  // Now and not at the end, which a server may never reach.
  if (pipelines_.size() > known && !path_.empty()) save();
}

void Pipelines::save() {
  const auto get_data = [&](size_t& size, char* data) {
    return device_.api.vkGetPipelineCacheData(device_.handle, cache_.get(), &size, data) ==
           VK_SUCCESS;
  };
  size_t size = 0;
  if (!get_data(size, nullptr)) return;
  std::string data(size, '\0');
  if (!get_data(size, data.data())) return;
  data.resize(size);
  const size_t checksum = checksum_of(data);
  if (std::exchange(saved_checksum_, checksum) != checksum) write_cache(path_, data, checksum);
}

Pipeline Pipelines::compile(const gpu::Kernel& kernel, size_t bindings) const {
  constexpr std::string_view kAction = "compile a shader";
  const Api& api = device_.api;
  Pipeline pipeline;

  std::vector<VkDescriptorSetLayoutBinding> buffers;
  buffers.reserve(bindings);
  for (uint32_t i = 0; i < bindings; ++i) {
    buffers.push_back({i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT});
  }
  pipeline.set_layout = device_.make(
      api.vkCreateDescriptorSetLayout, api.vkDestroyDescriptorSetLayout,
      VkDescriptorSetLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                      .bindingCount = static_cast<uint32_t>(bindings),
                                      .pBindings = buffers.data()},
      kAction);
  VkDescriptorSetLayout set_layout = pipeline.set_layout.get();
  const VkPushConstantRange parameters{VK_SHADER_STAGE_COMPUTE_BIT, 0, kParameterBytes};
  pipeline.layout = device_.make(
      api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout,
      VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                 .setLayoutCount = 1,
                                 .pSetLayouts = &set_layout,
                                 .pushConstantRangeCount = 1,
                                 .pPushConstantRanges = &parameters},
      kAction);

  const bool teams = device_.tuning.saves_loads && device_.features.teams;
  const Spirv spirv = spirv_of(kernel.name, teams);
  const std::vector<uint32_t> code = spirv.words();
  const auto shader =
      device_.make(api.vkCreateShaderModule, api.vkDestroyShaderModule,
                   VkShaderModuleCreateInfo{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                            .codeSize = code.size() * sizeof(uint32_t),
                                            .pCode = code.data()},
                   kAction);
  std::vector<VkSpecializationMapEntry> entries;
  std::vector<int> values;
  for (const auto& [name, value] : kernel.settings) {
    entries.push_back({spirv.constant(name).number,
                       static_cast<uint32_t>(values.size() * sizeof(int)), sizeof(int)});
    values.push_back(value);
  }
  const VkSpecializationInfo constants{static_cast<uint32_t>(entries.size()), entries.data(),
                                       values.size() * sizeof(int), values.data()};
  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader.get(),
                .pName = "main",
                .pSpecializationInfo = entries.empty() ? nullptr : &constants},
      .layout = pipeline.layout.get()};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(device_.features.subgroup_size)};
  if (kernel.name == "product_matrix") {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    chain(info.stage, subgroup);
  }
  VkPipeline handle{};
  check(api.vkCreateComputePipelines(device_.handle, cache_.get(), 1, &info, nullptr, &handle),
        kAction);
  pipeline.handle = device_.own(handle, api.vkDestroyPipeline);
  return pipeline;
}

}  // namespace suri::vulkan
