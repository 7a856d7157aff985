#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>

#include "base/os/threads.h"

namespace suri {

/// A thread that does one device's work, in the order in which it was posted. Once some has thrown,
/// nothing on the device can be trusted, so all later work ends with the same error.
class Lane {
 public:
  Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  /// Drops the work that has not begun.
  ~Lane();

  std::shared_future<void> post(std::function<void()> work);

 private:
  struct Posted {
    std::function<void()> work;
    std::promise<void> done;
  };

  void serve();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Posted> queue_;
  bool stopping_ = false;
  os::Thread thread_;
};

}  // namespace suri
