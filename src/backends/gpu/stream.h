#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>

#include "backends/gpu/driver.h"

namespace suri::gpu {

/// Carries bytes between the host and a device. They pass through two staging buffers, of which one
/// is filled while the other is sent.
class Stream {
 public:
  Stream(Driver& driver, uint64_t buffer_bytes);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { drain(); }

  uint64_t staging_bytes() const { return staging_bytes_; }

  /// Has `fill` write the new contents of `target`, which has at most `staging_bytes()`, and queues
  /// their copy.
  void upload(Range target, const std::function<void(std::byte*)>& fill);
  /// These two use as much of the range, from its start, as the span has bytes.
  void upload(Range target, std::span<const std::byte> source);
  /// Waits for the bytes.
  void download(Range source, std::span<std::byte> target);
  /// Waits for them too, and then shows them to `take`. There are at most `staging_bytes()`.
  void download(Range source, const std::function<void(std::byte*)>& take);

  void wait();
  /// Waits, whatever has gone wrong, so that memory may be freed.
  void drain() noexcept;

 private:
  Driver& driver_;
  uint64_t staging_bytes_;
  /// Queued copies use the first `used_` bytes of the first, and none of the second.
  std::array<std::unique_ptr<Buffer>, 2> staging_;
  uint64_t used_ = 0;
};

}  // namespace suri::gpu
