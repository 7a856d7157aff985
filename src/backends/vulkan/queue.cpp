#include "backends/vulkan/queue.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/numbers.h"

namespace suri::vulkan {
namespace {

constexpr uint64_t kStagingBytes = uint64_t{16} << 20;

}  // namespace

Queue::Queue(Device& device)
    : device_(device),
      staging_(device, std::min(kStagingBytes, device.limits.buffer_bytes), Buffer::Place::host) {
  const Api& api = device.api;
  api.vkGetDeviceQueue(device.handle, device.physical.queue_family, 0, &queue_);
  pool_ = device.make(api.vkCreateCommandPool, api.vkDestroyCommandPool,
                      VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                              .queueFamilyIndex = device.physical.queue_family},
                      "make a command pool");
  fence_ = device.make(api.vkCreateFence, api.vkDestroyFence,
                       VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "make a fence");
}

Owned<VkCommandBuffer> Queue::begin_commands() {
  const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandPool = pool_.get(),
                                         .commandBufferCount = 1};
  VkCommandBuffer made = nullptr;
  check(device_.api.vkAllocateCommandBuffers(device_.handle, &info, &made), "record commands");
  Owned<VkCommandBuffer> commands(made, [this](VkCommandBuffer old) {
    device_.api.vkFreeCommandBuffers(device_.handle, pool_.get(), 1, &old);
  });
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(device_.api.vkBeginCommandBuffer(made, &begin), "record commands");
  return commands;
}

void Queue::barrier(VkCommandBuffer commands) const {
  constexpr VkPipelineStageFlags kStages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  const VkMemoryBarrier all{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                            .srcAccessMask = kWrites,
                            .dstAccessMask = kWrites | VK_ACCESS_SHADER_READ_BIT |
                                             VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT};
  device_.api.vkCmdPipelineBarrier(commands, kStages, kStages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                                   &all, 0, nullptr, 0, nullptr);
}

Range Queue::take_staging(uint64_t bytes) {
  if (staged_bytes_ + bytes > staging_bytes()) run();
  const Range taken = staging_.range().part(staged_bytes_, bytes);
  staged_bytes_ += round_up<uint64_t>(bytes, 64);
  return taken;
}

std::byte* Queue::stage(Range target) {
  const Range source = take_staging(target.bytes);
  copy(source, target);
  return staging_.data() + source.offset;
}

void Queue::upload(Range target, const void* source) {
  for (uint64_t done = 0; done < target.bytes; done += staging_bytes()) {
    const uint64_t bytes = std::min(staging_bytes(), target.bytes - done);
    std::memcpy(stage(target.part(done, bytes)), static_cast<const std::byte*>(source) + done,
                bytes);
  }
}

void Queue::download(Range source, void* target) {
  for (uint64_t done = 0; done < source.bytes; done += staging_bytes()) {
    const Range staged = take_staging(std::min(staging_bytes(), source.bytes - done));
    copy(source.part(done, staged.bytes), staged);
    run();
    std::memcpy(static_cast<std::byte*>(target) + done, staging_.data() + staged.offset,
                staged.bytes);
  }
}

void Queue::copy(Range source, Range target) {
  if (!copies_) copies_ = begin_commands();
  barrier(copies_.get());
  const VkBufferCopy region{source.offset, target.offset, source.bytes};
  device_.api.vkCmdCopyBuffer(copies_.get(), source.buffer, target.buffer, 1, &region);
}

void Queue::submit(std::span<const VkCommandBuffer> commands) {
  const Api& api = device_.api;
  std::vector<VkCommandBuffer> all;
  if (copies_) {
    barrier(copies_.get());
    check(api.vkEndCommandBuffer(copies_.get()), "record commands");
    all.push_back(copies_.get());
  }
  all.insert(all.end(), commands.begin(), commands.end());
  if (all.empty()) return;
  VkFence fence = fence_.get();
  // The copies are short, and share the first submission.
  for (size_t begin = 0, end = std::min<size_t>(copies_ ? 2 : 1, all.size()); begin < all.size();
       begin = end++) {
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = static_cast<uint32_t>(end - begin),
                            .pCommandBuffers = &all[begin]};
    check(api.vkQueueSubmit(queue_, 1, &info, end == all.size() ? fence : VkFence{}), "compute");
  }
  check(api.vkWaitForFences(device_.handle, 1, &fence, VK_TRUE, UINT64_MAX), "compute");
  check(api.vkResetFences(device_.handle, 1, &fence), "compute");
}

void Queue::run(std::span<const VkCommandBuffer> commands) {
  try {
    if (failure_.empty()) submit(commands);
  } catch (const Error& error) {
    failure_ = error.what();
    // Earlier submissions may still be using what the caller is about to free.
    device_.api.vkDeviceWaitIdle(device_.handle);
  }
  copies_.reset();
  staged_bytes_ = 0;
  if (!failure_.empty()) fail("{}", failure_);
}

void Queue::drain() noexcept {
  try {
    run();
  } catch (const Error&) {  // it is in `failure_`
  }
}

}  // namespace suri::vulkan
