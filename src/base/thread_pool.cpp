#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace suri {
namespace {

// Long enough to bridge the gap between two steps, short enough that an idle model costs nothing.
constexpr std::chrono::milliseconds kSpinTime{2};

/// Spins for about a microsecond, then offers the core to whoever shares it. True when `ready()`.
template <class Ready>
bool spin_once(const Ready& ready) {
  for (int i = 0; i < 64; ++i) {
    if (ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++epoch_;
  epoch_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(const Loop& loop) {
  loop_ = loop;
  grain_.store(std::max<int64_t>(loop.grain, 1), std::memory_order_relaxed);
  unfinished_.store(loop.count, std::memory_order_relaxed);
  unclaimed_.store(loop.count, std::memory_order_release);
  ++epoch_;
  epoch_.notify_all();
  take_ranges(0);
  while (!spin_once([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
  }
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::take_ranges(int thread) {
  int64_t left = unclaimed_.load(std::memory_order_acquire);
  while (left > 0) {
    const int64_t share = left / (int64_t{2} * threads_);
    const int64_t taken = std::min(left, std::max(share, grain_.load(std::memory_order_relaxed)));
    if (!unclaimed_.compare_exchange_weak(left, left - taken, std::memory_order_acquire)) continue;
    try {
      const int64_t begin = loop_.count - left;
      loop_.call(loop_.body, begin, begin + taken, thread);
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      error_ = std::current_exception();
    }
    unfinished_.fetch_sub(taken, std::memory_order_release);
    left = unclaimed_.load(std::memory_order_acquire);
  }
}

void ThreadPool::serve(int thread) {
  uint32_t seen = 0;
  while (!stopping_) {
    const auto sleep_at = std::chrono::steady_clock::now() + kSpinTime;
    while (!spin_once([&] { return epoch_ != seen; })) {
      if (std::chrono::steady_clock::now() > sleep_at) epoch_.wait(seen);
    }
    seen = epoch_;
    take_ranges(thread);
  }
}

}  // namespace suri
