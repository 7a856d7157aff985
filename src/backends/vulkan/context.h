#pragma once

#include <memory>

#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/queue.h"
#include "base/os/path.h"

namespace suri::vulkan {

/// Vulkan as a `gpu::Driver`.
class Context final : public gpu::Driver {
 public:
  /// A listener turns on the validation layer, and gets its messages.
  explicit Context(const VulkanOptions& options, Instance::Listener listener = {})
      : device(options, std::move(listener)),
        queue(device),
        pipelines(device, os::to_path(options.pipeline_folder)),
        index_(options.device) {}

  std::string name() const override;
  uint32_t version() const override { return device.physical.properties.driverVersion; }
  GpuInfo::Grade grade() const override { return device.physical.info.grade; }
  uint64_t free_bytes() const override {
    return device.physical.free_bytes(device.api, device.allocated_bytes);
  }

  std::unique_ptr<gpu::Buffer> allocate(uint64_t bytes, gpu::Memory memory,
                                        std::string_view what) override {
    return std::make_unique<Buffer>(device, bytes, memory == gpu::Memory::host, what);
  }
  void copy(gpu::Range source, gpu::Range target) override { queue.copy(source, target); }
  std::unique_ptr<gpu::CopyQueue> open_copy_queue() override;
  void compile(const gpu::Launches& launches) override { pipelines.compile(launches); }
  void launch(const gpu::Launches& launches) override;
  std::unique_ptr<gpu::Recording> record(const gpu::Launches& launches) override;
  void time(std::span<const gpu::Launches> lists, std::span<double> seconds) override;
  void wait() override;

  Device device;
  Queue queue;
  Pipelines pipelines;

 private:
  int index_;
  /// Vulkan runs nothing but recordings, so `launch` makes one, which lives until it has run.
  std::unique_ptr<gpu::Recording> launched_;
};

std::unique_ptr<Backend> make_backend(const std::shared_ptr<Context>& context, bool deterministic);

}  // namespace suri::vulkan
