#pragma once

#include <map>
#include <memory>

#include "backends/gpu/driver.h"
#include "backends/opencl/device.h"

namespace suri::opencl {

/// OpenCL as a `gpu::Driver`, with one queue that keeps its order.
///
/// A kernel's arguments are a buffer and an offset for each range, its parameters as one struct
/// and, if it has `shared_bytes`, that much local memory. A range with no buffer is absent. A
/// kernel's settings are macros.
class Context final : public gpu::Driver {
 public:
  explicit Context(int index);

  std::string name() const override;
  uint32_t version() const override;
  GpuInfo::Grade grade() const override { return device.info.grade; }
  uint64_t free_bytes() const override { return device.free_bytes(taken_bytes_); }

  std::unique_ptr<gpu::Buffer> allocate(uint64_t bytes, gpu::Memory memory,
                                        std::string_view what) override;
  void copy(gpu::Range source, gpu::Range target) override;
  std::unique_ptr<gpu::CopyQueue> open_copy_queue() override;
  void compile(const gpu::Launches& launches) override;
  void launch(const gpu::Launches& launches) override;
  std::unique_ptr<gpu::Recording> record(const gpu::Launches& launches) override;
  void time(std::span<const gpu::Launches> lists, std::span<double> seconds) override;
  void wait() override;

  Device device;
  /// Tests put stand-ins here.
  Api calls = api();

 private:
  class Buffer;
  class CopyQueue;

  Owned make_buffer(uint64_t bytes, std::string_view what);
  Handle buffer_of(const gpu::Range& range);
  Owned build(const gpu::Settings& settings);
  void bind(Handle kernel, const gpu::Launch& launch);
  void enqueue(const gpu::Launch& launch);
  /// After a failure in the queue nothing that follows can be trusted, so `wait` throws it again.
  void check_queued(Status status, std::string_view action);

  int index_;
  Owned context_{nullptr, calls.release_context};
  Owned queue_{nullptr, calls.release_command_queue};
  /// It is bound in place of an absent range, as drivers mishandle null buffers.
  Owned stand_in_{nullptr, calls.release_mem_object};
  std::map<gpu::Settings, Owned> programs_;
  std::map<gpu::Kernel, Owned> kernels_;
  uint64_t taken_bytes_ = 0;
  /// Multiply-adds that are queued, but may not have been sent to the device.
  double unsent_work_ = 0;
  Status failure_ = 0;
};

}  // namespace suri::opencl
