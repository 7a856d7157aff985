#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace suri {

/// Persistent threads for parallel loops. One thread at a time may start a loop.
///
/// A loop ends when its items are done, not when every worker has looked at it, so a worker that
/// the system has paused holds up nothing that it has not started.
class ThreadPool {
 public:
  /// `threads` counts the caller, which works too.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `body(begin, end, thread)` on ranges that cover [0, count), and rethrows what it throws.
  /// Ranges shrink towards `grain` items as the loop runs out, so the threads finish together.
  template <class Body>
  void for_ranges(int64_t count, int64_t grain, const Body& body) {
    if (count <= 0) return;
    if (count <= grain || workers_.empty()) return body(0, count, 0);
    run({count, grain, &body, [](const void* erased, int64_t begin, int64_t end, int thread) {
           (*static_cast<const Body*>(erased))(begin, end, thread);
         }});
  }

 private:
  struct Loop {
    int64_t count;
    int64_t grain;
    const void* body;
    void (*call)(const void* body, int64_t begin, int64_t end, int thread);
  };

  void run(const Loop& loop);
  void take_ranges(int thread);
  void serve(int thread);
  void stop();

  Loop loop_{};  // read only by a thread that holds unfinished items
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<int64_t> grain_ = 1;
  std::atomic<uint32_t> epoch_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  int threads_;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  std::vector<std::thread> workers_;
};

}  // namespace suri
