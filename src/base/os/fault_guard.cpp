#include "base/os/fault_guard.h"

#include <mutex>
#include <thread>

namespace suri::os {
namespace {

/// A signal handler may not take a mutex. It may take this, because no thread reads a guarded range
/// while it holds it. It has no destructor, so a guard can be of any age.
class SpinLock {
 public:
  void lock() {
    while (is_held_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { is_held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag is_held_;
};

SpinLock guards_lock;
FaultGuard* first_guard = nullptr;

}  // namespace

FaultGuard::FaultGuard(std::span<std::byte> range, std::atomic<bool>& has_faulted)
    : range_(range), has_faulted_(has_faulted) {
  install_handler();
  const std::lock_guard lock(guards_lock);
  next_ = first_guard;
  first_guard = this;
}

FaultGuard::~FaultGuard() {
  const std::lock_guard lock(guards_lock);
  FaultGuard** link = &first_guard;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
}

bool FaultGuard::absorb(const std::byte* address) {
  const std::lock_guard lock(guards_lock);
  for (const FaultGuard* guard = first_guard; guard != nullptr; guard = guard->next_) {
    const std::span<std::byte> range = guard->range_;
    if (address < range.data() || address >= range.data() + range.size()) continue;
    guard->has_faulted_ = true;
    return guard->put_zeros(address - range.data());
  }
  return false;
}

}  // namespace suri::os
