#include "backends/vulkan/instance.h"

#include <array>

#include "base/error.h"
#include "base/os/shared_library.h"

namespace suri::vulkan {
namespace {

PFN_vkGetInstanceProcAddr open_loader() {
  os::SharedLibrary library(os::SharedLibrary::Name::vulkan);
  PFN_vkGetInstanceProcAddr entry = nullptr;
  if (!library.find("vkGetInstanceProcAddr", entry)) {
    fail("cannot open the Vulkan loader ({}); install it (libvulkan1 on Debian)",
         library.problem());
  }
  return entry;
}

VkBool32 pass_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                      VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                      const VkDebugUtilsMessengerCallbackDataEXT* data, void* listener) {
  (*static_cast<Instance::Listener*>(listener))(data->pMessage);
  return VK_FALSE;
}

}  // namespace

void check(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  switch (result) {
    case VK_ERROR_DEVICE_LOST:
      fail("cannot {}: the Vulkan device was lost (a driver reset or fault); load the model again",
           action);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail(
          "cannot {}: the Vulkan device is out of memory; use a shorter context (-c) or put fewer "
          "layers on it (-ngl)",
          action);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail("cannot {}: the Vulkan driver is out of system memory", action);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      fail(
          "cannot {}: there is no Vulkan driver; install your GPU's (mesa-vulkan-drivers on "
          "Debian)",
          action);
    case VK_ERROR_LAYER_NOT_PRESENT:
      fail("cannot {}: a Vulkan layer that was asked for is not installed", action);
    default:
      fail("cannot {}: the Vulkan driver reports error {}", action, static_cast<int>(result));
  }
}

Instance::Instance(Listener listener) : listener_(std::move(listener)), find_(open_loader()) {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pApplicationName = "suri",
                                      .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};

  const char* layer = "VK_LAYER_KHRONOS_validation";
  const std::array extensions = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                 VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  const auto synchronization = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  VkValidationFeaturesEXT validation{.sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                     .enabledValidationFeatureCount = 1,
                                     .pEnabledValidationFeatures = &synchronization};
  if (listener_) {
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &layer;
    info.enabledExtensionCount = extensions.size();
    info.ppEnabledExtensionNames = extensions.data();
    chain(info, validation);
  }
  check(function<PFN_vkCreateInstance>("vkCreateInstance")(&info, nullptr, &handle_),
        "start Vulkan");
#define SURI_LOAD(name) api.name = function<PFN_##name>(#name);
  SURI_VULKAN_FUNCTIONS(SURI_LOAD)
#undef SURI_LOAD
  if (!listener_) return;

  const VkDebugUtilsMessengerCreateInfoEXT messenger{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = pass_message,
      .pUserData = &listener_};
  check(function<PFN_vkCreateDebugUtilsMessengerEXT>("vkCreateDebugUtilsMessengerEXT")(
            handle_, &messenger, nullptr, &messenger_),
        "listen to the validation layer");
}

Instance::~Instance() {
  if (listener_) {
    function<PFN_vkDestroyDebugUtilsMessengerEXT>("vkDestroyDebugUtilsMessengerEXT")(
        handle_, messenger_, nullptr);
  }
  api.vkDestroyInstance(handle_, nullptr);
}

std::vector<VkPhysicalDevice> Instance::devices() const {
  return list_of<VkPhysicalDevice>([&](uint32_t* count, VkPhysicalDevice* items) {
    // The loader fails when each installed driver finds no hardware.
    if (api.vkEnumeratePhysicalDevices(handle_, count, items) < VK_SUCCESS) *count = 0;
  });
}

}  // namespace suri::vulkan
