#include "backends/cuda/cuda.h"

#include <algorithm>

#include "backends/cuda/encoder.h"
#include "backends/cuda/launcher.h"
#include "base/error.h"
#include "program/workspace_pool.h"

namespace suri::cuda {
namespace {

constexpr const char* kUnknownGpu = "an NVIDIA GPU";

/// What a back end's segments share. They have one stream, so no two of their kernels run at once.
/// Construction needs a `Device::Scope`.
struct Context {
  Context(const Device& device, const CudaOptions& options)
      : device(device),
        target{device.facts.chip.restricted_to(options.paths), options.deterministic},
        stream(device),
        launcher(device, target.chip, stream) {
    Arena arena;
    const uint64_t counters = arena.plan(sizeof(unsigned) * meeting_counters(target.chip));
    const uint64_t parts = arena.plan(meeting_bytes(target.chip));
    meeting = device.allocate(arena.bytes(), "partial sums");
    arena.place_at(meeting.get());
    target.meeting = {arena.at<float>(parts), arena.at<unsigned>(counters)};
    stream.clear(meeting.get(), parts);
    stream.wait();
  }

  const Device& device;
  Target target;
  Stream stream;
  Launcher launcher;
  Memory meeting;
  WorkspacePool<Memory> workspaces;
};

class CudaSegment final : public Segment {
 public:
  CudaSegment(Context& context, const Program& program, const Cut& cut, const Capacity& capacity)
      : context_(context), plan_(program, cut, capacity) {}

  ~CudaSegment() override { context_.stream.drain(); }

  void load(const Progress& progress) {
    const Device& device = context_.device;
    const Device::Scope scope(device);
    // Kernels take memory too, so no step is left to compile one.
    context_.launcher.compile_missing(encode_each_kernel(context_.target, plan_));
    // The weights come last, as they take longest.
    plan_.cache.allocate(device, context_.stream);
    const uint64_t bytes = plan_.workspace.bytes();
    workspace_ = context_.workspaces.take(plan_.program, plan_.capacity, {bytes}, [&] {
      return std::make_shared<Memory>(device.allocate(bytes, "the workspace"));
    });
    plan_.workspace.place_at(workspace_->get());
    if (plan_.has_logits) {
      best_ = device.allocate_pinned(sizeof(BestLogits) * plan_.capacity.scored_rows,
                                     "the best logits");
    }
    plan_.weights.load(device, context_.stream, progress);
    context_.stream.wait();
  }

  void write(ValueId value, std::span<const float> rows) override {
    const Device::Scope scope(context_.device);
    context_.stream.upload(reinterpret_cast<std::byte*>(plan_.value(value)), std::as_bytes(rows));
  }

  void run(const Batch& batch, std::span<double> seconds) override {
    const gpu::StepShape shape = plan_.tables.fill(batch);
    if (plan_.tables.tables().empty()) return;
    const Device::Scope scope(context_.device);
    context_.stream.upload(reinterpret_cast<std::byte*>(plan_.table()),
                           std::as_bytes(std::span(plan_.tables.tables().front())));
    if (seconds.empty()) return launch(shape);
    context_.launcher.run_timed(encode_apart(context_.target, plan_, shape, best()), seconds);
  }

  void read(ValueId value, int first_row, std::span<float> rows) override {
    const Device::Scope scope(context_.device);
    const float* first =
        plan_.value(value) + static_cast<size_t>(first_row) * plan_.program.values[value].width;
    context_.stream.download(std::as_writable_bytes(rows),
                             reinterpret_cast<const std::byte*>(first));
  }

  std::span<const TokenLogit> best_logits(int row) override {
    if (!best_) return {};
    if (context_.stream.is_busy()) {
      const Device::Scope scope(context_.device);
      context_.stream.wait();
    }
    return std::span(best()[row].logits).first(best()[row].count);
  }

  void copy_page(GroupId group, int from, int to) override {
    const Device::Scope scope(context_.device);
    plan_.cache.copy_page(context_.stream, group, from, to);
  }

 private:
  struct Recorded {
    gpu::StepShape shape;
    /// May be null.
    Owned<CUgraphExec> graph;
  };

  BestLogits* best() const { return reinterpret_cast<BestLogits*>(best_.get()); }

  void launch(const gpu::StepShape& shape) {
    const auto found = std::find_if(graphs_.begin(), graphs_.end(),
                                    [&](const Recorded& old) { return old.shape == shape; });
    const bool is_new = found == graphs_.end();
    if (is_new) {
      if (graphs_.size() == kMostGraphs) graphs_.pop_back();
      graphs_.insert(graphs_.begin(), {shape, nullptr});
    } else {
      std::rotate(graphs_.begin(), found, found + 1);
    }
    Launcher& launcher = context_.launcher;
    Owned<CUgraphExec>& graph = graphs_.front().graph;
    if (!graph) {
      const std::vector<Launch> launches = encode_fused(context_.target, plan_, shape, best());
      // Recording keeps the GPU waiting, and many a step with a prompt has a shape that is not seen
      // again.
      const bool may_not_recur = is_new && shape.run_rows > 1;
      if (!launches.empty() && !may_not_recur) graph = launcher.record(launches);
      if (!graph) return launcher.run(launches);
    }
    launcher.replay(graph.get());
  }

  Context& context_;
  SegmentPlan plan_;
  std::shared_ptr<Memory> workspace_;
  Memory best_;
  std::vector<Recorded> graphs_;  // the latest first
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : index_(options.device), device_(options.device) {
    const Device::Scope scope(device_);
    context_ = std::make_unique<Context>(device_, options);
  }

  std::string name() const override {
    const int sm = context_->target.chip.sm;
    return format("cuda:{} ({}{})", index_, device_.facts.info.description,
                  sm == device_.facts.chip.sm ? "" : format(" as sm_{}", sm));
  }

  uint64_t free_bytes() const override { return device_.free_bytes(); }

  bool uses_system_memory() const override {
    return device_.facts.info.grade != GpuInfo::Grade::discrete;
  }

  bool runs_in_background() const override { return true; }

  /// An estimate: rows share the reading of the weights, which takes most of a small step.
  double row_cost() const override { return 0.03; }

  bool supports(const Program& program, const Operation& operation) const override {
    return kOperationLimits.allow(program, operation);
  }

  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    return SegmentPlan(program, cut, capacity).need();
  }

  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    kOperationLimits.require(program, cut, name());
    auto segment = std::make_unique<CudaSegment>(*context_, program, cut, capacity);
    segment->load(progress);
    return segment;
  }

 private:
  int index_;
  Device device_;
  std::unique_ptr<Context> context_;
};

GpuInfo describe_device(int index, bool with_free_bytes) {
  GpuInfo info{.description = kUnknownGpu};
  try {
    info = DeviceFacts(index).info;
    if (with_free_bytes && info.problem.empty()) info.free_bytes = Device(index).free_bytes();
  } catch (const Error& error) {
    info.problem = error.what();  // such as another process having it all
  }
  return info;
}

}  // namespace
}  // namespace suri::cuda

namespace suri {

std::vector<GpuInfo> cuda_devices(bool with_free_bytes) {
  int count = 0;
  try {
    cuda::check(cuda::driver().cuDeviceGetCount(&count), "count the GPUs");
  } catch (const cuda::NoGpu&) {
    return {};  // `make_cuda_backend` says why
  } catch (const Error& error) {
    return {{.description = cuda::kUnknownGpu, .problem = error.what()}};
  }
  std::vector<GpuInfo> devices(count);
  for (int i = 0; i < count; ++i) devices[i] = cuda::describe_device(i, with_free_bytes);
  return devices;
}

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options) {
  return std::make_unique<cuda::CudaBackend>(options);
}

}  // namespace suri
