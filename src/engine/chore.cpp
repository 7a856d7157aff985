#include "engine/chore.h"

#include "base/os/process.h"

namespace suri {

void Chore::run() {
  const std::lock_guard lock(mutex_);
  if (done_) return;
  const double started = os::thread_seconds();
  try {
    work_();
  } catch (...) {
    error_ = std::current_exception();
  }
  seconds_ = os::thread_seconds() - started;
  done_ = true;
}

void Chore::rethrow_its_error() const {
  if (error_) std::rethrow_exception(error_);
}

ChoreThread::~ChoreThread() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void ChoreThread::add(std::weak_ptr<Chore> chore, double expected_seconds) {
  constexpr double kPatience = 32;  // in lengths of the chore itself
  const DueTime due =
      std::chrono::steady_clock::now() + DueTime::duration(kPatience * expected_seconds);
  {
    const std::lock_guard lock(mutex_);
    queue_.emplace(due, std::move(chore));
  }
  wake_.notify_one();
}

void ChoreThread::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const std::shared_ptr<Chore> chore = queue_.extract(queue_.begin()).mapped().lock();
    lock.unlock();
    if (chore) chore->run();
  }
}

}  // namespace suri
