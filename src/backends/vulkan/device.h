#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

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
  /// What the buffers hold now.
  uint32_t allocations = 0;
  uint64_t allocated_bytes = 0;
};

/// Some bytes of a buffer.
struct Range {
  VkBuffer buffer{};
  uint64_t offset = 0;
  uint64_t bytes = 0;

  Range part(uint64_t from, uint64_t size) const { return {buffer, offset + from, size}; }
  bool overlaps(const Range& other) const {
    return buffer == other.buffer && offset < other.offset + other.bytes &&
           other.offset < offset + bytes;
  }
};

/// A buffer with an allocation of its own.
class Buffer {
 public:
  enum class Place { device, host };

  Buffer(Device& device, uint64_t bytes, Place place);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  Range range() const { return {buffer_.get(), 0, bytes_}; }
  /// Only on the host.
  std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  Device& device_;
  uint64_t bytes_;
  uint64_t allocated_bytes_ = 0;
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  void* data_ = nullptr;
};

}  // namespace suri::vulkan
