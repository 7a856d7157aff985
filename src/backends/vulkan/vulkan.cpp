#include "backends/vulkan/vulkan.h"

#include <algorithm>

#include "backends/vulkan/encoder.h"
#include "base/error.h"

namespace suri::vulkan {
namespace {

/// A segment that has met more shapes of batch than this forgets the one that it ran longest ago.
constexpr size_t kMostRecordings = 32;
/// It does so too beyond this many submissions, each a command buffer with memory of its own. One
/// large step on an integrated GPU has hundreds.
constexpr size_t kMostSubmissions = 1024;
/// An allowance for what a driver takes for one instruction's commands and descriptors in each.
constexpr uint64_t kRecordedBytes = 2048;

/// Construction only plans; `load` takes the memory.
class VulkanSegment final : public Segment {
 public:
  VulkanSegment(Context& context, bool deterministic, const Program& program, const Cut& cut,
                const Capacity& capacity)
      : context_(context),
        deterministic_(deterministic),
        program_(program),
        instructions_(cut.instructions(program)),
        weights_(context.device.limits, program, cut),
        cache_(context.device.limits, program, cut),
        workspace_(context.device.limits, program, cut, capacity, [&](int rows) {
          uint64_t most = 0;
          for (const Instruction& instruction : instructions_) {
            most = std::max(most, scratch_bytes(program, instruction.operation, rows, capacity));
          }
          return most;
        }) {}

  ~VulkanSegment() override {
    if (has_memory_) context_.queue.drain();
  }

  MemoryNeed need() const {
    return {weights_.bytes(),
            workspace_.bytes() + kMostRecordings * kRecordedBytes * instructions_.size(),
            cache_.page_bytes(), 0, workspace_.bytes()};
  }

  void load(const Capacity& capacity, const Progress& progress) {
    has_memory_ = true;
    // The weights come last, as only they take time.
    cache_.allocate(context_.device, capacity);
    workspace_.allocate(context_.device, context_.workspaces);
    weights_.load(context_, progress);
  }

  void write(ValueId value, std::span<const float> rows) override {
    workspace_.write(context_.queue, value, rows);
  }

  void run(const Batch& batch, std::span<double> seconds) override {
    recording_for(workspace_.describe(context_.queue, batch), !seconds.empty()).run(seconds);
  }

  void read(ValueId value, int first_row, std::span<float> rows) override {
    workspace_.read(context_.queue, value, first_row, rows);
  }

  void copy_page(GroupId group, int from, int to) override {
    cache_.copy_page(context_.queue, group, from, to);
  }

 private:
  struct Recorded {
    gpu::StepShape shape;
    bool timed;
    std::unique_ptr<Recording> recording;
  };

  Recording& recording_for(const gpu::StepShape& shape, bool timed) {
    const auto found =
        std::find_if(recordings_.begin(), recordings_.end(),
                     [&](const Recorded& old) { return old.shape == shape && old.timed == timed; });
    if (found != recordings_.end()) {
      std::rotate(recordings_.begin(), found, found + 1);
    } else {
      recordings_.insert(recordings_.begin(), {shape, timed, record(shape, timed)});
      forget_old_recordings();
    }
    return *recordings_.front().recording;
  }

  void forget_old_recordings() {
    size_t kept = 1;
    size_t submissions = recordings_.front().recording->submissions();
    for (; kept < std::min(recordings_.size(), kMostRecordings); ++kept) {
      submissions += recordings_[kept].recording->submissions();
      if (submissions > kMostSubmissions) break;
    }
    recordings_.resize(kept);
  }

  std::unique_ptr<Recording> record(const gpu::StepShape& shape, bool timed) {
    auto recording = std::make_unique<Recording>(context_, timed ? instructions_.size() : 0);
    const Step step{context_.device, deterministic_, program_, weights_,
                    cache_,          workspace_,     shape,    *recording};
    for (const Instruction& instruction : instructions_) {
      encode(step, instruction.operation);
      recording->end_stage();
    }
    recording->finish();
    // Now and not at the end, which a server may never reach.
    context_.pipelines.save();
    return recording;
  }

  Context& context_;
  bool deterministic_;
  const Program& program_;
  std::span<const Instruction> instructions_;
  Weights weights_;
  KvCache cache_;
  Workspace workspace_;
  bool has_memory_ = false;
  std::vector<Recorded> recordings_;  // the latest first
};

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(std::shared_ptr<Context> context, bool deterministic)
      : context_(std::move(context)), device_(context_->device), deterministic_(deterministic) {}

  std::string name() const override {
    return format("vulkan:{} ({})", context_->index, device_.physical.info.description);
  }

  uint64_t free_bytes() const override {
    return device_.physical.free_bytes(device_.api, device_.allocated_bytes);
  }

  bool uses_system_memory() const override {
    return device_.physical.info.grade != GpuInfo::Grade::discrete;
  }

  bool supports(const Program& program, const Operation& operation) const override {
    return kOperationLimits.allow(program, operation);
  }

  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    return VulkanSegment(*context_, deterministic_, program, cut, capacity).need();
  }

  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    kOperationLimits.require(program, cut, name());
    auto segment =
        std::make_unique<VulkanSegment>(*context_, deterministic_, program, cut, capacity);
    segment->load(capacity, progress);
    return segment;
  }

 private:
  std::shared_ptr<Context> context_;
  const Device& device_;
  bool deterministic_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::shared_ptr<Context> context, bool deterministic) {
  return std::make_unique<VulkanBackend>(std::move(context), deterministic);
}

}  // namespace suri::vulkan

namespace suri {

std::vector<GpuInfo> vulkan_devices() {
  std::optional<vulkan::Instance> instance;
  try {
    instance.emplace();
  } catch (const Error&) {
    return {};  // `make_vulkan_backend` says why
  }
  std::vector<GpuInfo> devices;
  for (VkPhysicalDevice device : instance->devices()) {
    devices.push_back(vulkan::PhysicalDevice(*instance, device).info);
  }
  return devices;
}

std::unique_ptr<Backend> make_vulkan_backend(const VulkanOptions& options) {
  return vulkan::make_backend(std::make_shared<vulkan::Context>(options), options.deterministic);
}

}  // namespace suri
