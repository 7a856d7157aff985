#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>

#include "backends/cuda/chip.h"
#include "backends/cuda/driver.h"
#include "program/gpu_info.h"

namespace suri::cuda {

/// Something of the driver's, which is given back in its device's context.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// What can be learnt of a GPU without waking it.
struct DeviceFacts {
  /// Throws if there is no such device.
  explicit DeviceFacts(int index);

  CUdevice handle = 0;
  GpuInfo info;
  Chip chip;
};

/// A GPU, awake. It uses the primary context, which it shares with any other CUDA code in the
/// process, and must outlive what it owns.
class Device {
 public:
  /// The driver's calls act on the calling thread's current context. This sets it, and restores it.
  class Scope {
   public:
    explicit Scope(const Device& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();
  };

  explicit Device(int index);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  uint64_t free_bytes() const;

  template <class Handle, class Destroy>
  Owned<Handle> own(Handle handle, Destroy destroy) const {
    return {handle, [this, destroy](Handle old) { clean_up([&] { destroy(old); }); }};
  }

  const DeviceFacts facts;

 private:
  /// Runs `work` in the context. Nothing can be done about a failure to give something back, and
  /// after a fault every call fails, so no result is looked at.
  void clean_up(const std::function<void()>& work) const;

  CUcontext context_ = nullptr;
};

}  // namespace suri::cuda
