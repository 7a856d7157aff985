#pragma once

#include <map>

#include "backends/cuda/cuda.h"
#include "backends/cuda/device.h"
#include "backends/cuda/kernels/parameters.h"
#include "backends/gpu/driver.h"

namespace suri::cuda {

/// NVIDIA's driver as a `gpu::Driver`. Its work goes through one stream, and a recording is a
/// graph.
class Context final : public gpu::Driver {
 public:
  explicit Context(const CudaOptions& options);

  /// The device's, less what the options forbid.
  const Chip& chip() const { return chip_; }
  /// No two kernels run at once, so one serves them all.
  Meeting meeting() const;

  std::string name() const override;
  uint32_t version() const override { return driver().version; }
  GpuInfo::Grade grade() const override { return device_.facts.info.grade; }
  uint64_t free_bytes() const override { return device_.free_bytes(); }

  std::unique_ptr<gpu::Buffer> allocate(uint64_t bytes, gpu::Memory memory,
                                        std::string_view what) override;
  void copy(gpu::Range source, gpu::Range target) override;
  std::unique_ptr<gpu::CopyQueue> open_copy_queue() override;
  void compile(const gpu::Launches& launches) override;
  void launch(const gpu::Launches& launches) override;
  std::unique_ptr<gpu::Recording> record(const gpu::Launches& launches) override;
  void time(std::span<const gpu::Launches> lists, std::span<double> seconds) override;
  void wait() override;

 private:
  struct Compiled {
    Owned<CUmodule> module;
    CUfunction function = nullptr;
  };

  Compiled compile(const gpu::Kernel& kernel) const;
  /// With `overlaps`, it may start before the kernel before it has ended. It needs a scope.
  void start(const gpu::Launch& launch, bool overlaps);

  int index_;
  Device device_;
  Chip chip_;
  bool records_;
  Owned<CUstream> stream_;
  std::unique_ptr<gpu::Buffer> meeting_;
  std::map<gpu::Kernel, Compiled> compiled_;
};

}  // namespace suri::cuda
