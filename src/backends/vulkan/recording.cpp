#include "backends/vulkan/recording.h"

#include <algorithm>
#include <cassert>

#include "backends/gpu/arena.h"
#include "base/numbers.h"

namespace suri::vulkan {
namespace {

constexpr int kSetsInPool = 32;

bool any_overlap(const std::vector<gpu::Range>& some, const std::vector<gpu::Range>& others) {
  return std::find_first_of(some.begin(), some.end(), others.begin(), others.end(),
                            std::mem_fn(&gpu::Range::overlaps)) != some.end();
}

}  // namespace

Recording::Recording(Context& context, std::span<const gpu::Launches> lists, bool is_timed)
    : context_(context), api_(context.device.api) {
  start_submission();
  if (is_timed && context.device.physical.timestamp_bits > 0) {
    const auto count = static_cast<uint32_t>(lists.size() + 1);
    timestamps_ =
        context.device.make(api_.vkCreateQueryPool, api_.vkDestroyQueryPool,
                            VkQueryPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                                  .queryCount = count},
                            "make timers");
    api_.vkCmdResetQueryPool(commands(), timestamps_.get(), 0, count);
  }
  mark_time(0);
  for (uint32_t i = 0; i < lists.size(); ++i) {
    for (const gpu::Launch& launch : lists[i]) add(launch);
    mark_time(i + 1);
  }
  // For later work, and for the host, which reads the best logits where they are written.
  context.queue.barrier(commands());
  check(api_.vkEndCommandBuffer(commands()), "record commands");
}

void Recording::start_submission() {
  if (!submissions_.empty()) check(api_.vkEndCommandBuffer(commands()), "record commands");
  submissions_.push_back(context_.queue.begin_commands());
  submission_work_ = 0;
}

void Recording::mark_time(uint32_t number) {
  if (!timestamps_) return;
  barrier();
  api_.vkCmdWriteTimestamp(commands(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_.get(),
                           number);
}

void Recording::barrier() {
  const VkMemoryBarrier memory{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
      .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
      .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
  api_.vkCmdPipelineBarrier(commands(), VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                            VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &memory, 0, nullptr, 0,
                            nullptr);
  read_.clear();
  written_.clear();
}

void Recording::order_after_earlier(const gpu::Launch& launch) {
  if (any_overlap(launch.reads, written_) || any_overlap(launch.writes, written_) ||
      any_overlap(launch.writes, read_)) {
    barrier();
  }
  read_.insert(read_.end(), launch.reads.begin(), launch.reads.end());
  written_.insert(written_.end(), launch.writes.begin(), launch.writes.end());
}

VkDescriptorSet Recording::describe(const gpu::Launch& launch, const Pipeline& pipeline) {
  const Device& device = context_.device;
  if (sets_left_ == 0) {
    const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kSetsInPool * kMostBindings};
    pools_.push_back(device.make(
        api_.vkCreateDescriptorPool, api_.vkDestroyDescriptorPool,
        VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                   .maxSets = kSetsInPool,
                                   .poolSizeCount = 1,
                                   .pPoolSizes = &size},
        "record commands"));
    sets_left_ = kSetsInPool;
  }
  --sets_left_;
  VkDescriptorSetLayout layout = pipeline.set_layout.get();
  const VkDescriptorSetAllocateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                         .descriptorPool = pools_.back().get(),
                                         .descriptorSetCount = 1,
                                         .pSetLayouts = &layout};
  VkDescriptorSet set{};
  check(api_.vkAllocateDescriptorSets(device.handle, &info, &set), "record commands");

  std::array<VkDescriptorBufferInfo, kMostBindings> buffers;
  std::array<VkWriteDescriptorSet, kMostBindings> writes;
  uint32_t count = 0;
  for (const std::vector<gpu::Range>* ranges : {&launch.reads, &launch.writes}) {
    for (const gpu::Range& range : *ranges) {
      assert(range.offset % gpu::kRangeAlignment == 0 && range.bytes <= device.limits.buffer_bytes);
      buffers.at(count) = {buffer_of(range), range.offset, range.bytes};
      writes[count] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                       .dstSet = set,
                       .dstBinding = count,
                       .descriptorCount = 1,
                       .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                       .pBufferInfo = &buffers[count]};
      ++count;
    }
  }
  api_.vkUpdateDescriptorSets(device.handle, count, writes.data(), 0, nullptr);
  return set;
}

Recording::Triple Recording::largest_dispatch(const gpu::Launch& launch) const {
  const Limits& limits = context_.device.limits;
  Triple size;
  for (size_t axis = 0; axis < size.size(); ++axis) {
    size[axis] = std::min<uint32_t>(launch.grid[axis], limits.groups[axis]);
  }
  while (launch.group_work * size[0] * size[1] * size[2] > limits.submission_work) {
    uint32_t& longest = *std::max_element(size.begin(), size.end());
    if (longest == 1) break;
    longest = ceil_div(longest, 2U);
  }
  return size;
}

void Recording::add(const gpu::Launch& launch) {
  const Pipeline& pipeline = context_.pipelines.get(launch.kernel);
  VkDescriptorSet set = describe(launch, pipeline);
  const Triple step = largest_dispatch(launch);
  const auto dispatch = [&](const Triple& first) {
    Triple size;
    for (size_t axis = 0; axis < size.size(); ++axis) {
      size[axis] = std::min(step[axis], launch.grid[axis] - first[axis]);
    }
    const double work = launch.group_work * size[0] * size[1] * size[2];
    if (submission_work_ > 0 && submission_work_ + work > context_.device.limits.submission_work) {
      start_submission();
    }
    submission_work_ += work;
    order_after_earlier(launch);
    gpu::Words parameters = launch.parameters;
    parameters.insert(parameters.begin(), first.begin(), first.end());
    api_.vkCmdBindPipeline(commands(), VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle.get());
    api_.vkCmdBindDescriptorSets(commands(), VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout.get(),
                                 0, 1, &set, 0, nullptr);
    api_.vkCmdPushConstants(commands(), pipeline.layout.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                            parameters.size() * sizeof(gpu::Word), parameters.data());
    api_.vkCmdDispatch(commands(), size[0], size[1], size[2]);
  };
  const auto end = [&](int axis) { return static_cast<uint32_t>(launch.grid[axis]); };
  for (uint32_t z = 0; z < end(2); z += step[2]) {
    for (uint32_t y = 0; y < end(1); y += step[1]) {
      for (uint32_t x = 0; x < end(0); x += step[0]) dispatch({x, y, z});
    }
  }
}

void Recording::read_times(std::span<double> seconds) const {
  std::fill(seconds.begin(), seconds.end(), 0);
  if (!timestamps_) return;
  const Device& device = context_.device;
  std::vector<uint64_t> ticks(seconds.size() + 1);
  check(api_.vkGetQueryPoolResults(device.handle, timestamps_.get(), 0, ticks.size(),
                                   ticks.size() * sizeof(uint64_t), ticks.data(), sizeof(uint64_t),
                                   VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "read timers");
  const uint64_t mask = UINT64_MAX >> (64 - device.physical.timestamp_bits);
  for (size_t i = 0; i < seconds.size(); ++i) {
    seconds[i] = 1e-9 * device.physical.properties.limits.timestampPeriod *
                 static_cast<double>((ticks[i + 1] - ticks[i]) & mask);
  }
}

}  // namespace suri::vulkan
