#include "backends/vulkan/vulkan.h"

#include <optional>

#include "backends/vulkan/context.h"
#include "suri/error.h"

namespace suri {

std::vector<GpuInfo> vulkan_devices() {
  std::optional<vulkan::Instance> instance;
  try {
    instance.emplace();
  } catch (const Error&) {
    return {};  // `make_vulkan_backend` says why
  }
  std::vector<GpuInfo> devices;
  for (VkPhysicalDevice device : instance->devices()) {
    devices.push_back(vulkan::PhysicalDevice(*instance, device).info);
  }
  return devices;
}

std::unique_ptr<Backend> make_vulkan_backend(const VulkanOptions& options) {
  return vulkan::make_backend(std::make_shared<vulkan::Context>(options), options.deterministic);
}

}  // namespace suri
