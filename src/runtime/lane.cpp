#include "runtime/lane.h"

namespace suri {

Lane::Lane() : thread_([this] { serve(); }) {}

Lane::~Lane() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

std::shared_future<void> Lane::post(std::function<void()> work) {
  std::unique_lock lock(mutex_);
  std::shared_future<void> done = queue_.emplace_back(Posted{std::move(work)}).done.get_future();
  lock.unlock();
  wake_.notify_one();
  return done;
}

void Lane::serve() {
  std::exception_ptr error;
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    Posted next = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      if (!error) next.work();
    } catch (...) {
      error = std::current_exception();
    }
    if (error) {
      next.done.set_exception(error);
    } else {
      next.done.set_value();
    }
  }
}

}  // namespace suri
