#pragma once

#include <atomic>
#include <cstddef>
#include <span>

namespace suri::os {

/// Keeps the process alive when it reads a page of a mapped file that is gone, because the file was
/// cut short or its disk failed. The whole range then becomes zeros, and `has_faulted` is set.
///
/// The first guard installs a handler for such faults. It passes any other on to the handler that
/// the host program had.
class FaultGuard {
 public:
  /// `range` must stay mapped for as long as this lives.
  FaultGuard(std::span<std::byte> range, std::atomic<bool>& has_faulted);
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;
  ~FaultGuard();

  /// For the handler. False if no guard covers `address`.
  static bool absorb(const std::byte* address);

 private:
  // These two are each system's own.
  /// Does nothing after the first time.
  static void install_handler();
  /// Makes at least the page at `offset` read as zeros, or returns false. Calls never overlap.
  bool put_zeros(size_t offset) const;

  std::span<std::byte> range_;
  std::atomic<bool>& has_faulted_;
  FaultGuard* next_ = nullptr;
};

}  // namespace suri::os
