#include "backends/cpu/cpu.h"

#include "backends/cpu/segment.h"
#include "base/format.h"
#include "base/os/machine.h"

namespace suri::cpu {
namespace {

class CpuBackend final : public HostBackend {
 public:
  explicit CpuBackend(const CpuOptions& options)
      : threads_(options.threads, options.teams ? *options.teams : os::node_teams(options.threads)),
        context_{options, choose_kernels(options.kernels), threads_} {}

  std::string name() const override { return format("cpu ({})", context_.kernels.name); }
  uint64_t free_bytes() const override { return os::available_memory(); }
  ThreadPool& threads() override { return threads_; }
  bool supports(const Program& /*program*/, const Operation& /*operation*/) const override {
    return true;
  }

  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    return CpuSegment(context_, program, cut, capacity).need();
  }

  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    auto segment = std::make_unique<CpuSegment>(context_, program, cut, capacity);
    segment->load(workspaces_, progress);
    return segment;
  }

 private:
  ThreadPool threads_;
  Context context_;
  WorkspacePool<Mapping> workspaces_;
};

}  // namespace
}  // namespace suri::cpu

std::unique_ptr<suri::Backend> suri::make_cpu_backend(const CpuOptions& options) {
  return std::make_unique<cpu::CpuBackend>(options);
}
