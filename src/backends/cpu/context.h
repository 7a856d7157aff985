#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/cpu.h"
#include "backends/cpu/kernels.h"
#include "base/thread_pool.h"

namespace suri::cpu {

/// What every part of the CPU back end works with.
struct Context {
  const CpuOptions options;
  const Kernels& kernels;
  ThreadPool& threads;
};

/// Hands out consecutive pieces of a buffer. Without a buffer it only adds up their sizes, so that
/// the code which takes memory is also the code which plans it.
class Carver {
 public:
  Carver() = default;
  explicit Carver(std::byte* buffer) : buffer_(buffer) {}

  template <class T>
  T* take(uint64_t count) {
    constexpr uint64_t kCacheLine = 64;
    std::byte* piece = buffer_ == nullptr ? nullptr : buffer_ + used_;
    used_ += round_up(count * sizeof(T), kCacheLine);
    return reinterpret_cast<T*>(piece);
  }

  Rows take_rows(int64_t rows, int width) {
    return {take<float>(rows * Rows::stride_for(width)), Rows::stride_for(width)};
  }

  uint64_t used() const { return used_; }

 private:
  std::byte* buffer_ = nullptr;
  uint64_t used_ = 0;
};

}  // namespace suri::cpu
