#include "backends/vulkan/physical_device.h"

#include <algorithm>
#include <set>
#include <string>

#include "base/format.h"
#include "base/os/machine.h"

namespace suri::vulkan {
namespace {

using Grade = GpuInfo::Grade;
using Extensions = std::set<std::string>;

/// Keeps shaders' 32-bit indices safe, and allocations easy for a driver to place.
constexpr uint64_t kLargestBuffer = uint64_t{1} << 30;

Grade grade_of(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return Grade::software;
  return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? Grade::discrete : Grade::integrated;
}

Extensions extensions_of(const Api& api, VkPhysicalDevice device) {
  Extensions names;
  for (const VkExtensionProperties& extension :
       list_of<VkExtensionProperties>([&](uint32_t*count, VkExtensionProperties*items) {
         api.vkEnumerateDeviceExtensionProperties(device, nullptr, count, items);
       })) {
    names.insert(extension.extensionName);
  }
  return names;
}

/// Prefers a queue without graphics, on which long work does not hold up a desktop.
bool choose_queue(const Api& api, PhysicalDevice& device) {
  const auto families =
      list_of<VkQueueFamilyProperties>([&](uint32_t* count, VkQueueFamilyProperties* items) {
        api.vkGetPhysicalDeviceQueueFamilyProperties(device.handle, count, items);
      });
  for (const VkQueueFlags unwanted : {VkQueueFlags{VK_QUEUE_GRAPHICS_BIT}, VkQueueFlags{0}}) {
    for (uint32_t i = 0; i < families.size(); ++i) {
      if ((families[i].queueFlags & (VK_QUEUE_COMPUTE_BIT | unwanted)) != VK_QUEUE_COMPUTE_BIT) {
        continue;
      }
      device.queue_family = i;
      device.queues = std::min(families[i].queueCount, 2U);
      device.timestamp_bits = families[i].timestampValidBits;
      return true;
    }
  }
  return false;
}

/// The largest heap, which on a discrete device must be its own. An integrated one may call only a
/// small part of the system's memory its own.
uint32_t choose_heap(const VkPhysicalDeviceMemoryProperties& memory, Grade grade) {
  const auto size_of = [&](const VkMemoryHeap& heap) {
    const bool is_local = (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0;
    return is_local || grade != Grade::discrete ? heap.size : 0;
  };
  uint32_t best = 0;
  for (uint32_t i = 1; i < memory.memoryHeapCount; ++i) {
    if (size_of(memory.memoryHeaps[i]) > size_of(memory.memoryHeaps[best])) best = i;
  }
  return best;
}

std::array<uint8_t, VK_UUID_SIZE> uuid_of(const Api& api, VkPhysicalDevice device) {
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceIDProperties identity{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  chain(all, identity);
  api.vkGetPhysicalDeviceProperties2(device, &all);
  return std::to_array(identity.deviceUUID);
}

Limits limits_of(const Api& api, const PhysicalDevice& device, const Extensions& extensions) {
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceMaintenance3Properties allocation{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceMaintenance4Properties buffer{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
      .maxBufferSize = kLargestBuffer};
  chain(all, allocation);
  if (extensions.contains(VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) chain(all, buffer);
  api.vkGetPhysicalDeviceProperties2(device.handle, &all);
  const VkPhysicalDeviceLimits& own = all.properties.limits;
  return {
      .buffer_bytes =
          std::min<uint64_t>({kLargestBuffer, own.maxStorageBufferRange,
                              allocation.maxMemoryAllocationSize, buffer.maxBufferSize}),
      .allocations = own.maxMemoryAllocationCount,
      .groups = std::to_array(own.maxComputeWorkGroupCount),
      .threads = static_cast<int>(
          std::min({own.maxComputeWorkGroupInvocations, own.maxComputeWorkGroupSize[0], 1024U})),
      .shared_bytes = static_cast<int>(std::min(own.maxComputeSharedMemorySize, 1U << 16)),
      // Watchdogs allow about two seconds. These take half of one at 200 and 20 billion a second.
      .submission_work = device.info.grade == Grade::discrete ? 1e11 : 1e10};
}

Features features_of(const Instance& instance, const PhysicalDevice& device,
                     const Extensions& extensions) {
  VkPhysicalDeviceFeatures2 has{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan12Features core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceSubgroupProperties subgroup{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductProperties dot_speed{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlFeatures control{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlProperties sizes{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  MatrixFeatures matrix;
  chain(has, core);
  chain(all, subgroup);
  if (extensions.contains(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) {
    chain(has, dot);
    chain(all, dot_speed);
  }
  if (extensions.contains(kMatrixExtension) &&
      extensions.contains(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) {
    chain(has, matrix);
    chain(has, control);
    chain(all, sizes);
  }
  instance.api.vkGetPhysicalDeviceFeatures2(device.handle, &has);
  instance.api.vkGetPhysicalDeviceProperties2(device.handle, &all);

  Features features;
  // Emulated dot products are slower than floats on a GPU. In software they save loads.
  features.integer_dot =
      dot.shaderIntegerDotProduct && (dot_speed.integerDotProduct4x8BitPackedSignedAccelerated ||
                                      device.info.grade == Grade::software);
  features.teams = subgroup.subgroupSize == kTeamThreads &&
                   (subgroup.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0;
  // The matrix kernel wants eight whole subgroups of a known size, and 32 KiB of shared memory.
  features.subgroup_size = static_cast<int>(subgroup.subgroupSize);
  if (matrix.matrices && core.shaderFloat16 && core.vulkanMemoryModel &&
      control.subgroupSizeControl && control.computeFullSubgroups &&
      (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
      sizes.maxComputeWorkgroupSubgroups >= 8 && features.subgroup_size >= 2 &&
      8 * features.subgroup_size <= device.limits.threads && device.limits.shared_bytes >= 32768) {
    features.matrix = find_matrix_shape(instance, device.handle);
  }
  return features;
}

}  // namespace

PhysicalDevice::PhysicalDevice(const Instance& instance, VkPhysicalDevice device) : handle(device) {
  const Api& api = instance.api;
  api.vkGetPhysicalDeviceProperties(handle, &properties);
  info.description = properties.deviceName;
  info.grade = grade_of(properties.deviceType);
  if (properties.apiVersion < VK_API_VERSION_1_2) {
    info.problem = format("its driver has Vulkan {}.{}, and suri needs 1.2",
                          VK_API_VERSION_MAJOR(properties.apiVersion),
                          VK_API_VERSION_MINOR(properties.apiVersion));
    return;
  }
  info.uuid = uuid_of(api, handle);
  const Extensions extensions = extensions_of(api, handle);
  VkPhysicalDeviceMemoryProperties2 heaps{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  api.vkGetPhysicalDeviceMemoryProperties2(handle, &heaps);
  memory = heaps.memoryProperties;
  heap = choose_heap(memory, info.grade);
  reports_budget = extensions.contains(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  info.total_bytes = memory.memoryHeaps[heap].size;
  info.free_bytes = free_bytes(api, 0);
  limits = limits_of(api, *this, extensions);
  features = features_of(instance, *this, extensions);

  const uint32_t bindings = std::min({properties.limits.maxPerStageDescriptorStorageBuffers,
                                      properties.limits.maxDescriptorSetStorageBuffers,
                                      properties.limits.maxPerStageResources});
  if (!choose_queue(api, *this)) {
    info.problem = "it has no compute queue";
  } else if (bindings < kMostBindings) {
    info.problem =
        format("it binds {} storage buffers, and suri needs {}", bindings, kMostBindings);
  }
}

uint64_t PhysicalDevice::free_bytes(const Api& api, uint64_t taken) const {
  uint64_t allowed = info.total_bytes;
  if (reports_budget) {
    VkPhysicalDeviceMemoryProperties2 heaps{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    chain(heaps, budget);
    api.vkGetPhysicalDeviceMemoryProperties2(handle, &heaps);
    allowed = budget.heapBudget[heap];
    taken = budget.heapUsage[heap];
  }
  const uint64_t free = allowed - std::min(allowed, taken);
  return info.grade == Grade::discrete ? free : std::min(free, os::available_memory());
}

}  // namespace suri::vulkan
