#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "backends/vulkan/device.h"

namespace suri::vulkan {

/// Sends work to a device. Copies collect, and go ahead of the next submission; those to and from
/// the host pass through one bounded staging buffer. After a failure, every submission fails alike.
class Queue {
 public:
  explicit Queue(Device& device);

  uint64_t staging_bytes() const { return staging_.range().bytes; }
  /// Memory that the caller fills, before its next call, with the new contents of `target`, which
  /// has at most `staging_bytes()`.
  std::byte* stage(Range target);
  void upload(Range target, const void* source);
  void download(Range source, void* target);
  void copy(Range source, Range target);

  /// Submits the copies and then each of `commands` on its own, and waits for them all.
  void run(std::span<const VkCommandBuffer> commands = {});
  /// Leaves nothing pending that names a buffer. A failure is kept for the next `run`.
  void drain() noexcept;

  /// A command buffer in the recording state.
  Owned<VkCommandBuffer> begin_commands();
  /// Makes what has been recorded in `commands`, and submitted before them, visible to everything.
  void barrier(VkCommandBuffer commands) const;

 private:
  /// Part of the staging buffer that no pending copy uses.
  Range take_staging(uint64_t bytes);
  void submit(std::span<const VkCommandBuffer> commands);

  Device& device_;
  VkQueue queue_ = nullptr;
  Buffer staging_;
  uint64_t staged_bytes_ = 0;
  Owned<VkCommandPool> pool_;
  Owned<VkFence> fence_;
  Owned<VkCommandBuffer> copies_;
  std::string failure_;
};

}  // namespace suri::vulkan
