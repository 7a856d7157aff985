#include "backends/gpu/backend.h"

#include "backends/gpu/ferry.h"
#include "backends/gpu/segment.h"
#include "backends/gpu/weight_layout.h"
#include "base/error.h"

namespace suri::gpu {
namespace {

class Backend final : public FerryGpu {
 public:
  Backend(std::shared_ptr<Driver> driver, std::unique_ptr<Kernels> kernels)
      : driver_(std::move(driver)),
        kernels_(std::move(kernels)),
        stream_(*driver_, kernels_->traits.buffer_bytes) {}

  std::string name() const override { return driver_->name(); }
  std::string identity() const override { return format("{} {}", name(), driver_->version()); }
  uint64_t free_bytes() const override { return Claim::unclaimed_bytes(*driver_); }
  bool uses_system_memory() const override { return driver_->grade() != GpuInfo::Grade::discrete; }
  bool is_gpu() const override { return true; }
  bool runs_in_background() const override { return true; }
  double row_cost() const override { return kernels_->traits.row_cost; }

  bool supports(const Program& program, const Operation& operation) const override {
    return obstacle(program, operation).empty();
  }

  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    Capacity without_pages = capacity;
    without_pages.pages.clear();
    return Plan(*kernels_, program, cut, without_pages).need();
  }

  std::unique_ptr<suri::Segment> compile(const Program& program, const Cut& cut,
                                         const Capacity& capacity,
                                         const Progress& progress) override {
    for (const Instruction& instruction : cut.instructions(program)) {
      if (const std::string_view why = obstacle(program, instruction.operation); !why.empty()) {
        fail("{} cannot run this model's {}: {}", name(), instruction.name, why);
      }
    }
    auto segment = std::make_unique<Segment>(*driver_, stream_, *kernels_, program, cut, capacity);
    segment->load(capacity, workspaces_, progress);
    return segment;
  }

  uint64_t ferried_bytes(const Weight& weight) const override { return packed_bytes(weight); }
  Need measure_ferry(const Program& program, const FerryLoad& load) const override {
    return FerryLayout(*kernels_, program, load).need();
  }
  std::unique_ptr<suri::Ferry> make_ferry(const Program& program, const FerryLoad& load,
                                          HostBackend& cpu) override {
    return std::make_unique<Ferry>(*driver_, stream_, *kernels_, program, load, cpu.threads());
  }

 private:
  /// Why no kernel can do the operation; or empty.
  std::string_view obstacle(const Program& program, const Operation& operation) const {
    const Operands used = operands(operation);
    if (used.state && !program.is_recurrent(program.states[*used.state].group)) {
      const State& state = program.states[*used.state];
      if (std::max(state.key_size, state.value_size) > kernels_->traits.largest_head)
        return "its heads are too large";
    }
    const auto* embed = std::get_if<Embed>(&operation);
    if (embed != nullptr && embed->ngrams) return "its table stays in the file";
    const auto* scan = std::get_if<Scan>(&operation);
    if (scan != nullptr && program.states[scan->state].key_size > kernels_->traits.largest_scan_key)
      return "its heads are too large";
    int experts = used.matrices.empty() ? 0 : program.weights[used.matrices[0]].count;
    if (const auto* route = std::get_if<Route>(&operation)) {
      experts = program.values[route->scores].width;
    }
    return experts > kernels_->traits.most_experts ? "its experts are too many" : "";
  }

  std::shared_ptr<Driver> driver_;
  std::unique_ptr<Kernels> kernels_;
  Stream stream_;
  WorkspacePool<Arena::Buffers> workspaces_;
};

}  // namespace

std::unique_ptr<suri::Backend> make_backend(std::shared_ptr<Driver> driver,
                                            std::unique_ptr<Kernels> kernels) {
  return std::make_unique<Backend>(std::move(driver), std::move(kernels));
}

}  // namespace suri::gpu
