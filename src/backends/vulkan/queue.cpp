#include "backends/vulkan/queue.h"

#include <algorithm>

#include "base/error.h"

namespace suri::vulkan {

Queue::Queue(Device& device, uint32_t index)
    : device_(device), lock_(device.queue_locks.at(index)) {
  const Api& api = device.api;
  api.vkGetDeviceQueue(device.handle, device.physical.queue_family, index, &queue_);
  pool_ = device.make(api.vkCreateCommandPool, api.vkDestroyCommandPool,
                      VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                              .queueFamilyIndex = device.physical.queue_family},
                      "make a command pool");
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

void Queue::copy(gpu::Range source, gpu::Range target) {
  if (!copies_) copies_ = begin_commands();
  barrier(copies_.get());
  const VkBufferCopy region{source.offset, target.offset, source.bytes};
  device_.api.vkCmdCopyBuffer(copies_.get(), buffer_of(source), buffer_of(target), 1, &region);
}

void Queue::send(std::span<const Owned<VkCommandBuffer>> commands) {
  std::vector<VkCommandBuffer> all;
  if (copies_) {
    barrier(copies_.get());
    check(device_.api.vkEndCommandBuffer(copies_.get()), "record commands");
    all.push_back(sent_copies_.emplace_back(std::move(copies_)).get());
  }
  // The copies are short, and share the first submission.
  const size_t first_end = all.size() + 1;
  for (const Owned<VkCommandBuffer>& each : commands) all.push_back(each.get());
  for (size_t begin = 0, end = std::min(first_end, all.size()); begin < all.size(); begin = end++) {
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = static_cast<uint32_t>(end - begin),
                            .pCommandBuffers = &all[begin]};
    is_busy_ = true;
    const std::lock_guard lock(lock_);
    check(device_.api.vkQueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "compute");
  }
}

void Queue::submit(std::span<const Owned<VkCommandBuffer>> commands) {
  if (is_busy_) wait();
  attempt([&] { send(commands); });
}

void Queue::wait() {
  attempt([&] {
    send({});
    if (!is_busy_) return;
    const std::lock_guard lock(lock_);
    check(device_.api.vkQueueWaitIdle(queue_), "compute");
  });
  is_busy_ = false;
  sent_copies_.clear();
}

void Queue::attempt(const std::function<void()>& work) {
  try {
    if (failure_.empty()) return work();
  } catch (const Error& error) {
    failure_ = error.what();
    // Earlier submissions may still be using what the caller is about to free.
    const std::scoped_lock all(device_.queue_locks[0], device_.queue_locks[1]);
    device_.api.vkDeviceWaitIdle(device_.handle);
  }
  copies_.reset();
  fail("{}", failure_);
}

}  // namespace suri::vulkan
