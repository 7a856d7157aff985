#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/vulkan/context.h"

namespace suri::vulkan {

/// Commands that are recorded once and run many times. It puts a barrier between launches that
/// depend on each other, and keeps grids and submissions within the device's limits.
class Recording final : public gpu::Recording {
 public:
  /// Their kernels must have been compiled.
  Recording(Context& context, std::span<const gpu::Launches> lists, bool is_timed);

  void replay() override { context_.queue.submit(submissions_); }
  size_t parts() const override { return submissions_.size(); }
  /// The time of each list, once they have run. A queue without a clock gives zeros.
  void read_times(std::span<double> seconds) const;

 private:
  using Triple = std::array<uint32_t, 3>;

  VkCommandBuffer commands() const { return submissions_.back().get(); }
  void add(const gpu::Launch& launch);
  void mark_time(uint32_t number);
  void start_submission();
  void barrier();
  void order_after_earlier(const gpu::Launch& launch);
  VkDescriptorSet describe(const gpu::Launch& launch, const Pipeline& pipeline);
  Triple largest_dispatch(const gpu::Launch& launch) const;

  Context& context_;
  const Api& api_;
  std::vector<Owned<VkDescriptorPool>> pools_;
  int sets_left_ = 0;
  Owned<VkQueryPool> timestamps_;
  std::vector<Owned<VkCommandBuffer>> submissions_;
  double submission_work_ = 0;
  /// Since the last barrier.
  std::vector<gpu::Range> read_;
  std::vector<gpu::Range> written_;
};

}  // namespace suri::vulkan
