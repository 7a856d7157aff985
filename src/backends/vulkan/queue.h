#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/vulkan/device.h"

namespace suri::vulkan {

/// Sends work to a device. Copies collect, and go ahead of the next submission. After a failure,
/// every submission fails alike.
class Queue {
 public:
  explicit Queue(Device& device, uint32_t index = 0);

  void copy(gpu::Range source, gpu::Range target);
  /// Submits the copies and then each of `commands` on its own. A command buffer may not be
  /// submitted while it runs, so this first waits for those of the last call.
  void submit(std::span<const Owned<VkCommandBuffer>> commands);
  /// Submits the copies, and waits for everything.
  void wait();

  /// A command buffer in the recording state.
  Owned<VkCommandBuffer> begin_commands();
  /// Makes what has been recorded in `commands`, and submitted before them, visible to everything.
  void barrier(VkCommandBuffer commands) const;

 private:
  void send(std::span<const Owned<VkCommandBuffer>> commands);
  /// Runs `work` unless the device has failed, and throws if it then has.
  void attempt(const std::function<void()>& work);

  Device& device_;
  std::mutex& lock_;
  VkQueue queue_ = nullptr;
  Owned<VkCommandPool> pool_;
  Owned<VkCommandBuffer> copies_;
  std::vector<Owned<VkCommandBuffer>> sent_copies_;
  bool is_busy_ = false;
  std::string failure_;
};

}  // namespace suri::vulkan
