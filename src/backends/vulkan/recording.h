#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/vulkan/context.h"

namespace suri::vulkan {

/// One kernel over one grid.
struct Launch {
  Kernel kernel;
  /// Bound from 0 on: first these, and then those.
  std::vector<Range> reads;
  std::vector<Range> writes;
  Words parameters;
  std::array<int, 3> groups = {1, 1, 1};
  /// An upper bound on the multiply-adds of one workgroup, where they may be many.
  double group_work = 1000;
};

/// Commands that are recorded once and run many times. It puts a barrier between launches that
/// depend on each other, and keeps grids and submissions within the device's limits.
class Recording {
 public:
  /// It times the given number of stages, if any.
  Recording(Context& context, size_t timed_stages);

  void add(const Launch& launch);
  void end_stage();
  void finish();

  size_t submissions() const { return submissions_.size(); }
  /// `seconds` has a place for each timed stage. A queue without a clock gives zeros.
  void run(std::span<double> seconds);

 private:
  using Triple = std::array<uint32_t, 3>;

  VkCommandBuffer commands() const { return submissions_.back(); }
  void start_submission();
  void barrier();
  void order_after_earlier(const Launch& launch);
  VkDescriptorSet describe(const Launch& launch, const Pipeline& pipeline);
  Triple largest_dispatch(const Launch& launch) const;

  Context& context_;
  const Api& api_;
  std::vector<Owned<VkDescriptorPool>> pools_;
  int sets_left_ = 0;
  Owned<VkQueryPool> timestamps_;
  uint32_t stages_ = 0;
  std::vector<Owned<VkCommandBuffer>> buffers_;
  std::vector<VkCommandBuffer> submissions_;
  double submission_work_ = 0;
  /// Since the last barrier.
  std::vector<Range> read_;
  std::vector<Range> written_;
};

}  // namespace suri::vulkan
