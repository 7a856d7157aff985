#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "backends/gpu/driver.h"
#include "program/workspace_pool.h"

namespace suri::gpu {

/// Ranges start at multiples of this, the coarsest alignment that a device may ask for.
inline constexpr uint64_t kRangeAlignment = 256;

/// The room that `bytes` take. A range that is bound to a kernel cannot be empty.
uint64_t padded(uint64_t bytes);

/// Plans ranges in as many buffers as the device's limit requires, and then takes the memory. Each
/// buffer is just as large as its ranges, so the plan is exact.
class Arena {
 public:
  using Buffers = std::vector<std::unique_ptr<Buffer>>;

  /// A planned range.
  struct Slot {
    size_t buffer = 0;
    uint64_t offset = 0;
    uint64_t bytes = 0;
  };

  /// `name` is for errors.
  Arena(std::string_view name, Memory memory, uint64_t buffer_bytes)
      : name_(name), memory_(memory), largest_(buffer_bytes / kRangeAlignment * kRangeAlignment) {}

  /// The most that one slot can have.
  uint64_t largest() const { return largest_; }
  /// How many of `count` things of that size one slot can have.
  int how_many_fit(int count, uint64_t each_bytes) const;

  /// Throws, naming `what`, if it is larger than a buffer.
  Slot plan(uint64_t bytes, std::string_view what);
  uint64_t bytes() const;
  const std::vector<uint64_t>& sizes() const { return sizes_; }

  void allocate(Driver& driver) { buffers_ = make_buffers(driver); }
  /// As a workspace, which may be another segment's too.
  void allocate(Driver& driver, WorkspacePool<Buffers>& pool, const Program& program,
                const Capacity& capacity) {
    buffers_ = pool.take(program, capacity, sizes_, [&] { return make_buffers(driver); });
  }
  /// In place of allocating. Each buffer has at least its planned size.
  void borrow(std::shared_ptr<Buffers> buffers) { buffers_ = std::move(buffers); }
  /// Until there is memory the range has no buffer, which is enough to learn a step's kernels.
  Range operator[](const Slot& slot) const {
    return (buffers_ ? (*buffers_)[slot.buffer]->range() : Range{}).part(slot.offset, slot.bytes);
  }

 private:
  std::shared_ptr<Buffers> make_buffers(Driver& driver) const;

  std::string_view name_;
  Memory memory_;
  uint64_t largest_;
  std::vector<uint64_t> sizes_;
  std::shared_ptr<Buffers> buffers_;
};

}  // namespace suri::gpu
