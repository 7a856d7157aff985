#include "cli/outlet.h"

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <new>
#include <string>
#include <utility>

#include "base/format.h"

namespace suri::cli {

struct Outlet::Queue {
  static constexpr size_t kMostWaitingBytes = size_t{1} << 19;
  static constexpr std::chrono::seconds kPatience{1};

  void write_until_closed() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return is_closed || written < added; });
      if (written == added) return;
      const uint64_t taken = added;
      const std::string text = std::exchange(waiting, {});
      const size_t lost = std::exchange(dropped, 0);
      lock.unlock();
      const bool is_reported = write_and_report(text, lost);
      lock.lock();
      if (!is_reported) dropped += lost;
      written = taken;
      if (written == added) is_stalled = false;
      changed.notify_all();
    }
  }

  bool write_and_report(std::string_view text, size_t lost) const {
    try {
      write(text);
      if (lost > 0) write(format("suri: warning: the log has lost {} lines\n", lost));
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  /// Whether all that was added before the call has been written.
  bool flush() {
    std::unique_lock lock(mutex);
    const auto is_written = [this, wanted = added] { return written >= wanted; };
    if (!is_stalled && !changed.wait_for(lock, kPatience, is_written)) is_stalled = true;
    return is_written();
  }

  Write write;
  std::mutex mutex;
  std::condition_variable changed;
  std::string waiting;
  /// These three count messages.
  uint64_t added = 0;
  uint64_t written = 0;
  size_t dropped = 0;
  bool is_stalled = false;
  bool is_closed = false;
};

Outlet::Outlet(Write write) : queue_(std::make_shared<Queue>()) {
  queue_->write = std::move(write);
}

Outlet::~Outlet() {
  if (!writer_.joinable()) return;
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->is_closed = true;
  }
  queue_->changed.notify_all();
  if (queue_->flush()) {
    writer_.join();
  } else {
    writer_.detach();
  }
}

void Outlet::write_in_background() {
  if (!writer_.joinable()) writer_ = std::thread([queue = queue_] { queue->write_until_closed(); });
}

void Outlet::add(std::string_view text) {
  if (!writer_.joinable()) return queue_->write(text);
  const std::lock_guard lock(queue_->mutex);
  if (queue_->waiting.size() < Queue::kMostWaitingBytes) {
    queue_->waiting += text;
    ++queue_->added;
    queue_->changed.notify_all();
  } else {
    ++queue_->dropped;
  }
}

void Outlet::flush() const { queue_->flush(); }

}  // namespace suri::cli
