#pragma once

// The Vulkan loader is opened at run time, so that suri starts on a machine without it.

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

// clang-format off
#define SURI_VULKAN_FUNCTIONS(X)                                                                 \
  X(vkAllocateCommandBuffers) X(vkAllocateDescriptorSets) X(vkAllocateMemory)                    \
  X(vkBeginCommandBuffer) X(vkBindBufferMemory) X(vkCmdBindDescriptorSets) X(vkCmdBindPipeline)  \
  X(vkCmdCopyBuffer) X(vkCmdDispatch) X(vkCmdPipelineBarrier) X(vkCmdPushConstants)              \
  X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp) X(vkCreateBuffer) X(vkCreateCommandPool)         \
  X(vkCreateComputePipelines) X(vkCreateDescriptorPool) X(vkCreateDescriptorSetLayout)           \
  X(vkCreateDevice) X(vkCreatePipelineCache) X(vkCreatePipelineLayout) X(vkCreateQueryPool)      \
  X(vkCreateShaderModule) X(vkDestroyBuffer) X(vkDestroyCommandPool) X(vkDestroyDescriptorPool)  \
  X(vkDestroyDescriptorSetLayout) X(vkDestroyDevice) X(vkDestroyInstance) X(vkDestroyPipeline)   \
  X(vkDestroyPipelineCache) X(vkDestroyPipelineLayout) X(vkDestroyQueryPool)                     \
  X(vkDestroyShaderModule) X(vkDeviceWaitIdle) X(vkEndCommandBuffer)                             \
  X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) X(vkFreeCommandBuffers)  \
  X(vkFreeMemory) X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue)                           \
  X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties2)                        \
  X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceProperties2)                             \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetPipelineCacheData) X(vkGetQueryPoolResults) \
  X(vkMapMemory) X(vkQueueSubmit) X(vkQueueWaitIdle) X(vkUpdateDescriptorSets)
// clang-format on

namespace suri::vulkan {

struct Api {
#define SURI_DECLARE(name) PFN_##name name = nullptr;
  SURI_VULKAN_FUNCTIONS(SURI_DECLARE)
#undef SURI_DECLARE
};

/// Throws "cannot `action`" and the cause, unless `result` is a success.
void check(VkResult result, std::string_view action);

/// Calls `query(&count, items)` for the count and then for the items, which start as `blank`.
template <class T, class Query>
std::vector<T> list_of(const Query& query, const T& blank = {}) {
  uint32_t count = 0;
  query(&count, nullptr);
  std::vector<T> items(count, blank);
  if (count > 0) query(&count, items.data());
  items.resize(count, blank);
  return items;
}

/// Puts `next` into the chain of structures that starts at `head`.
template <class Head, class Next>
void chain(Head& head, Next& next) {
  next.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &next;
}

class Instance {
 public:
  using Listener = std::function<void(std::string_view message)>;

  /// Given a listener, it turns on the validation layer, with its checks of synchronization.
  explicit Instance(Listener listener = {});
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  std::vector<VkPhysicalDevice> devices() const;

  /// Null if there is none.
  template <class Function>
  Function function(const char* name) const {
    return reinterpret_cast<Function>(find_(handle_, name));
  }

  Api api;

 private:
  Listener listener_;
  PFN_vkGetInstanceProcAddr find_;
  VkInstance handle_ = nullptr;
  VkDebugUtilsMessengerEXT messenger_{};
};

}  // namespace suri::vulkan
