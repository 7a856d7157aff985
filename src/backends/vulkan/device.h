#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>

#include "backends/gpu/driver.h"
#include "backends/vulkan/physical_device.h"

namespace suri::vulkan {

/// A Vulkan object, destroyed with this.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// An opened device.
class Device {
 public:
  Device(const VulkanOptions& options, Instance::Listener listener);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  template <class Info, class Handle>
  Owned<Handle> make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*,
                                        Handle*),
                     void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
                     const Info& info, std::string_view action) const {
    Handle made{};
    check(create(handle, &info, nullptr, &made), action);
    return own(made, destroy);
  }

  template <class Handle>
  Owned<Handle> own(Handle object,
                    void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*)) const {
    return {object, [device = handle, destroy](Handle old) { destroy(device, old, nullptr); }};
  }

  Instance instance;
  Api& api = instance.api;
  const PhysicalDevice physical;
  /// The physical device's, less what the options forbid.
  Limits limits = physical.limits;
  Features features = physical.features;
  Tuning tuning;
  VkDevice handle = nullptr;
  /// By queue. Two threads may have to share one.
  std::array<std::mutex, 2> queue_locks;
  /// What the buffers hold now.
  uint32_t allocations = 0;
  uint64_t allocated_bytes = 0;
};

/// A buffer with an allocation of its own.
class Buffer final : public gpu::Buffer {
 public:
  Buffer(Device& device, uint64_t bytes, bool on_host, std::string_view what);
  ~Buffer() override;

  gpu::Range range() const override {
    return {buffer_.get(), 0, bytes_, static_cast<std::byte*>(data_)};
  }

 private:
  Device& device_;
  uint64_t bytes_;
  uint64_t allocated_bytes_ = 0;
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  void* data_ = nullptr;
};

inline VkBuffer buffer_of(const gpu::Range& range) { return static_cast<VkBuffer>(range.buffer); }

}  // namespace suri::vulkan
