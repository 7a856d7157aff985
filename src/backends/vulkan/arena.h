#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "backends/vulkan/device.h"
#include "program/workspace_pool.h"

namespace suri::vulkan {

/// Plans ranges in as many buffers as the device's limit requires, and then takes the memory. Each
/// buffer is just as large as its ranges, so the plan is exact.
class Arena {
 public:
  /// A planned range.
  struct Slot {
    size_t buffer = 0;
    uint64_t offset = 0;
    uint64_t bytes = 0;
  };

  explicit Arena(const Limits& limits)
      : largest_(limits.buffer_bytes / kRangeAlignment * kRangeAlignment) {}

  /// The most that one slot can have.
  uint64_t largest() const { return largest_; }
  /// The room that `bytes` take. A range that is bound cannot be empty.
  static uint64_t padded(uint64_t bytes);

  /// Throws, naming `what`, if it is larger than a buffer.
  Slot plan(uint64_t bytes, std::string_view what);
  uint64_t bytes() const;

  using Buffers = std::deque<Buffer>;
  void allocate(Device& device) { buffers_ = make_buffers(device); }
  /// As a workspace, which may be another segment's too.
  void allocate(Device& device, WorkspacePool<Buffers>& pool, const Program& program,
                const Capacity& capacity) {
    buffers_ = pool.take(program, capacity, sizes_, [&] { return make_buffers(device); });
  }
  Range operator[](const Slot& slot) const {
    return (*buffers_)[slot.buffer].range().part(slot.offset, slot.bytes);
  }

 private:
  std::shared_ptr<Buffers> make_buffers(Device& device) const;

  uint64_t largest_;
  std::vector<uint64_t> sizes_;
  std::shared_ptr<Buffers> buffers_;
};

}  // namespace suri::vulkan
