#pragma once

// Templates come from untrusted files, so everything they do is paid for from a budget.

#include <cstddef>
#include <cstdint>
#include <new>

namespace suri::jinja {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr int kMaxSyntaxDepth = 100;
constexpr int kMaxEvaluationDepth = 1000;
constexpr int kMaxValueDepth = 200;
constexpr size_t kMaxStringBytes = size_t{64} << 20;
constexpr size_t kMaxListItems = 2'000'000;
constexpr size_t kMaxRangeItems = 100'000;  // As in jinja2's sandbox.
constexpr size_t kMaxMemoryBytes = size_t{512} << 20;
constexpr uint64_t kBaseSteps = 5'000'000;
constexpr uint64_t kMaxSteps = 200'000'000;

/// What the render running on this thread has used. No value outlives its render or leaves its
/// thread, which spares every operation a context parameter.
struct Budget {
  uint64_t steps = 0;
  uint64_t step_limit = kBaseSteps;
  /// Past this many steps, `review_steps` is due.
  uint64_t next_review = 0;
  size_t memory = 0;
};

inline constinit thread_local Budget budget;

/// Throws past the step limit, or if the render has been cancelled.
void review_steps();

/// A step is about the work of evaluating one node.
inline void spend(uint64_t steps = 1) {
  budget.steps += steps;
  if (budget.steps > budget.next_review) review_steps();
}

/// For copying, comparing or searching in bulk.
inline void spend_bytes(size_t bytes) { spend(1 + bytes / 32); }

/// Raises the step limit, up to `kMaxSteps`.
void grant_steps(uint64_t steps);

void claim_memory(size_t bytes);
inline void release_memory(size_t bytes) { budget.memory -= bytes; }

/// An allocator that counts against the memory limit.
template <class T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <class U>
  explicit Metered(const Metered<U>& /*other*/) {}

  T* allocate(size_t count) {
    claim_memory(count * sizeof(T));
    return static_cast<T*>(::operator new(count * sizeof(T)));
  }
  void deallocate(T* memory, size_t count) {
    release_memory(count * sizeof(T));
    ::operator delete(memory);
  }
  bool operator==(const Metered&) const = default;
};

[[noreturn]] void fail_depth(const char* what, int limit);

/// Counts one level of recursion for as long as it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit, const char* what) : depth_(depth) {
    if (depth >= limit) fail_depth(what, limit);
    ++depth_;
  }
  ~DepthGuard() { --depth_; }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;

 private:
  int& depth_;
};

}  // namespace suri::jinja
