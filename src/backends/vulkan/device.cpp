#include "backends/vulkan/device.h"

#include <algorithm>

#include "base/error.h"

namespace suri::vulkan {
namespace {

PhysicalDevice usable_device(const Instance& instance, int index) {
  const std::vector<VkPhysicalDevice> devices = instance.devices();
  if (devices.empty()) fail("Vulkan finds no device; install the Vulkan driver for your GPU");
  if (index < 0 || static_cast<size_t>(index) >= devices.size()) {
    fail("there is no device vulkan:{}; the last is vulkan:{}", index, devices.size() - 1);
  }
  PhysicalDevice device(instance, devices[index]);
  if (!device.info.problem.empty()) {
    fail("cannot use vulkan:{} ({}): {}", index, device.info.description, device.info.problem);
  }
  return device;
}

/// A driver lists the faster of similar types first.
uint32_t choose_memory_type(const PhysicalDevice& device, uint32_t allowed, bool on_host) {
  constexpr VkMemoryPropertyFlags kMapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const VkMemoryPropertyFlags needed = on_host ? kMapped : 0;
  const VkMemoryPropertyFlags liked =
      on_host ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  for (const VkMemoryPropertyFlags wanted : {needed | liked, needed}) {
    for (uint32_t i = 0; i < device.memory.memoryTypeCount; ++i) {
      const VkMemoryType& type = device.memory.memoryTypes[i];
      if ((allowed >> i & 1) != 0 && (type.propertyFlags & wanted) == wanted &&
          (on_host || type.heapIndex == device.heap)) {
        return i;
      }
    }
  }
  fail("{} has no kind of memory that suits a storage buffer", device.info.description);
}

}  // namespace

Device::Device(const VulkanOptions& options, Instance::Listener listener)
    : instance(std::move(listener)), physical(usable_device(instance, options.device)) {
  if (physical.info.grade == GpuInfo::Grade::software) tuning = Tuning::for_software();
  if (options.baseline) features = {};
  if (!options.switches.matrices) features.matrix = {};
  if (options.buffer_limit > 0) {
    limits.buffer_bytes = std::min(limits.buffer_bytes, options.buffer_limit);
  }

  const std::array<float, 2> priorities = {1, 1};
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = physical.queue_family,
                                      .queueCount = physical.queues,
                                      .pQueuePriorities = priorities.data()};
  VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                          .queueCreateInfoCount = 1,
                          .pQueueCreateInfos = &queue};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES,
      .shaderIntegerDotProduct = VK_TRUE};
  VkPhysicalDeviceVulkan12Features core{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .shaderFloat16 = VK_TRUE,
      .vulkanMemoryModel = VK_TRUE};
  VkPhysicalDeviceSubgroupSizeControlFeatures control{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
      .subgroupSizeControl = VK_TRUE,
      .computeFullSubgroups = VK_TRUE};
  MatrixFeatures matrix{.matrices = VK_TRUE};
  std::vector<const char*> extensions;
  if (features.integer_dot) {
    extensions.push_back(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    chain(info, dot);
  }
  if (features.matrix) {
    extensions.push_back(kMatrixExtension);
    extensions.push_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    chain(info, core);
    chain(info, control);
    chain(info, matrix);
  }
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();
  check(api.vkCreateDevice(physical.handle, &info, nullptr, &handle),
        "open " + physical.info.description);
}

Device::~Device() { api.vkDestroyDevice(handle, nullptr); }

Buffer::Buffer(Device& device, uint64_t bytes, bool on_host, std::string_view what)
    : device_(device), bytes_(bytes) {
  const Api& api = device.api;
  const std::string action = format("take {} for {}", format_bytes(bytes), what);
  if (device.allocations >= device.limits.allocations) {
    fail("cannot {}: the Vulkan device allows only {} allocations; put fewer layers on it (-ngl)",
         action, device.limits.allocations);
  }
  buffer_ = device.make(api.vkCreateBuffer, api.vkDestroyBuffer,
                        VkBufferCreateInfo{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                           .size = bytes,
                                           .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                                    VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                                    VK_BUFFER_USAGE_TRANSFER_DST_BIT},
                        action);
  VkMemoryRequirements needs;
  api.vkGetBufferMemoryRequirements(device.handle, buffer_.get(), &needs);
  memory_ = device.make(api.vkAllocateMemory, api.vkFreeMemory,
                        VkMemoryAllocateInfo{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                             .allocationSize = needs.size,
                                             .memoryTypeIndex = choose_memory_type(
                                                 device.physical, needs.memoryTypeBits, on_host)},
                        action);
  check(api.vkBindBufferMemory(device.handle, buffer_.get(), memory_.get(), 0), action);
  if (on_host) {
    check(api.vkMapMemory(device.handle, memory_.get(), 0, VK_WHOLE_SIZE, 0, &data_), action);
  }
  allocated_bytes_ = needs.size;
  ++device.allocations;
  device.allocated_bytes += allocated_bytes_;
}

Buffer::~Buffer() {
  --device_.allocations;
  device_.allocated_bytes -= allocated_bytes_;
}

}  // namespace suri::vulkan
