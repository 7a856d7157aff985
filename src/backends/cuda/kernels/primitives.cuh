#pragma once

// What the kernels need of the hardware. Comments that start "// setting" or "// if" inside
// assembly are read by specialize.cpp, which fits a kernel to a device and a model as it loads.

#include "backends/cuda/kernels/parameters.h"

#define SURI_DEVICE __device__ __forceinline__
#define SURI_KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void

/// Declares `setting::name()`, a number that nvcc does not know but the driver's compiler does.
/// That folds it like any constant, so code under a false condition costs nothing, registers
/// included. It does not simplify a division, so kernels never divide by a setting.
#define SURI_SETTING(name)                                 \
  namespace setting {                                      \
  SURI_DEVICE int name() {                                 \
    int value;                                             \
    asm("mov.b32 %0, 0; // setting " #name : "=r"(value)); \
    return value;                                          \
  }                                                        \
  }

/// A line of assembly that is kept only if a setting is as stated, such as "sm >= 80".
#define SURI_IF(condition, line) "// if " condition ": " line "\n"

namespace suri::cuda {

/// The compute capability.
SURI_SETTING(sm)

/// All of a kernel's shared memory. Hopper's tensor cores want the alignment.
extern __shared__ __align__(1024) std::byte shared_memory[];

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

SURI_DEVICE int lane() { return threadIdx.x % kWarp; }
SURI_DEVICE int warp() { return threadIdx.x / kWarp; }

template <class T>
SURI_DEVICE T& at(std::byte* address) {
  return *reinterpret_cast<T*>(address);
}

template <class T>
SURI_DEVICE const T& at(const std::byte* address) {
  return *reinterpret_cast<const T*>(address);
}

SURI_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The order of kernels.

/// From sm_90 on, a kernel starts while the one before still runs. Until this call it may only read
/// weights and the step's table. Every block must make it, even one with nothing to do, or a later
/// kernel could overtake an earlier one.
SURI_DEVICE void await_previous_kernel_alone() {
  asm volatile(SURI_IF("sm >= 90", "griddepcontrol.wait;")::: "memory");
}

/// The next kernel starts when every block has made this call, or ended. It comes after that wait,
/// except in a product that `follows`; so only such a product may read early after one.
SURI_DEVICE void admit_next_kernel() {
  asm volatile(SURI_IF("sm >= 90", "griddepcontrol.launch_dependents;")::: "memory");
}

/// Lets a kernel that has not waited read what was written before the previous one, if that one
/// admitted it after its own wait. The fence drops what this multiprocessor has cached.
SURI_DEVICE void see_kernels_before_previous() {
  if (setting::sm() >= 90) __threadfence();
}

SURI_DEVICE void await_previous_kernel() {
  await_previous_kernel_alone();
  admit_next_kernel();
}

/// Keeps the memory busy during that wait. The address and the size are multiples of 16.
SURI_DEVICE void prefetch(const void* address, int bytes) {
  asm volatile(SURI_IF("sm >= 90", "cp.async.bulk.prefetch.L2.global [%0], %1;")::"l"(
                   __cvta_generic_to_global(address)),
               "r"(bytes));
}

SURI_DEVICE void prefetch_gain(const DeviceNormalizer& norm, int width) {
  if (norm.gain != nullptr) prefetch(norm.gain, round_up(4 * width, 16));
}

/// True in the last of `blocks` blocks to get here, which then sees what the others wrote, if it
/// loads with `__ldcg`. No block ever waits for another.
SURI_DEVICE bool is_last_to_arrive(unsigned* counter, int blocks) {
  __threadfence();
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    is_last = atomicInc(counter, blocks - 1) == static_cast<unsigned>(blocks - 1);
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

// Sums over threads, always in the same order.

struct Sum {
  template <class T>
  SURI_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Largest {
  template <class T>
  SURI_DEVICE T operator()(T a, T b) const {
    return max(a, b);
  }
};

/// Over each `Lanes` neighbouring lanes.
template <int Lanes = kWarp, class T, class Combine>
SURI_DEVICE T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// Over a block of `kRowThreads`.
template <class T, class Combine>
SURI_DEVICE T reduce_block(T value, Combine combine) {
  constexpr int kWarps = kRowThreads / kWarp;
  T* of_warps = reinterpret_cast<T*>(shared_memory);
  value = reduce_lanes(value, combine);
  if (lane() == 0) of_warps[warp()] = value;
  __syncthreads();
  value = of_warps[lane() % kWarps];
  __syncthreads();
  return reduce_lanes<kWarps>(value, combine);
}

// Numbers. A `uint32_t` of halves has the first in its low bits.

SURI_DEVICE float exp2_fast(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Good to 2e-7, though not relative to a tiny result. The hardware's own is good to 5e-4.
SURI_DEVICE float tanh_fast(float x) { return 1 - __fdividef(2, __expf(2 * x) + 1); }

/// Unlike `fminf` and `fmaxf`, this keeps a NaN.
SURI_DEVICE float clamp_to_half(float x) {
  return fabsf(x) > State::kLargest ? copysignf(State::kLargest, x) : x;
}

/// Integers in the order of the floats' magnitudes, with NaN above them all.
SURI_DEVICE uint32_t magnitude_bits(float x) { return __float_as_uint(x) & 0x7FFFFFFF; }

/// Integers in the floats' own order. It is total, even with NaNs.
SURI_DEVICE uint32_t ordered_bits(float x) {
  const uint32_t bits = __float_as_uint(x + 0.0F);  // makes the two zeros one
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

SURI_DEVICE float from_ordered_bits(uint32_t bits) {
  return __uint_as_float(bits >> 31 ? bits & 0x7FFFFFFF : ~bits);
}

SURI_DEVICE uint32_t to_halves(float first, float second) {
  uint32_t halves;
  asm(SURI_IF("sm >= 80", "cvt.rn.f16x2.f32 %0, %2, %1;")
          SURI_IF("sm < 80",
                  "{ .reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; "
                  "mov.b32 %0, {a, b}; }")
      : "=r"(halves)
      : "f"(first), "f"(second));
  return halves;
}

SURI_DEVICE float2 from_halves(uint32_t halves) {
  float2 floats;
  asm("{ .reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
      : "=f"(floats.x), "=f"(floats.y)
      : "r"(halves));
  return floats;
}

SURI_DEVICE float2 from_brain_floats(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
}

/// Two E4M3 floats of a word, the low `pair` or the high one, as halves. Their fields, moved into
/// those of halves, give numbers 256 times too small; only NaN needs the top bit of the exponent.
SURI_DEVICE uint32_t small_floats_to_halves(uint32_t word, int pair) {
  const uint32_t tops = __byte_perm(word, 0, pair == 0 ? 0x1404 : 0x3424);
  const uint32_t sizes = (tops & 0x7F007F00) >> 1;
  uint32_t halves = (tops & 0x80008000) | sizes | ((sizes + 0x00800080) & 0x40004000);
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(halves) : "r"(0x5C005C00), "r"(0));
  return halves;
}

/// (byte - zero) * step + offset for four unsigned bytes; `step` and `offset` are doubled halves. A
/// byte under 0x64 is the half 1024 + byte, which saves a conversion.
SURI_DEVICE uint2 bytes_to_halves(uint32_t bytes, int zero, uint32_t step, uint32_t offset) {
  const uint32_t bias = 0x00010001U * (0x6400 + zero);
  const auto pair = [&](uint32_t selector) {
    uint32_t halves = __byte_perm(bytes, 0x64646464, selector);
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(bias));
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(halves) : "r"(step), "r"(offset));
    return halves;
  };
  return {pair(0x4140), pair(0x4342)};
}

// Copies to shared memory. On sm_75 they are done at once, and the rest of this does nothing.

SURI_DEVICE void copy_16_bytes(std::byte* target, const std::byte* source) {
  asm volatile(SURI_IF("sm >= 80", "cp.async.cg.shared.global [%0], [%1], 16;")
                   SURI_IF("sm < 80",
                           "{ .reg .b32 a, b, c, d; ld.global.v4.b32 {a, b, c, d}, [%1]; "
                           "st.shared.v4.b32 [%0], {a, b, c, d}; }")::"r"(shared_address(target)),
               "l"(__cvta_generic_to_global(source))
               : "memory");
}

SURI_DEVICE void copy_8_bytes(std::byte* target, const std::byte* source) {
  asm volatile(SURI_IF("sm >= 80", "cp.async.ca.shared.global [%0], [%1], 8;")
                   SURI_IF("sm < 80",
                           "{ .reg .b32 a, b; ld.global.v2.b32 {a, b}, [%1]; "
                           "st.shared.v2.b32 [%0], {a, b}; }")::"r"(shared_address(target)),
               "l"(__cvta_generic_to_global(source))
               : "memory");
}

SURI_DEVICE void end_copy_group() {
  asm volatile(SURI_IF("sm >= 80", "cp.async.commit_group;")::: "memory");
}

/// Waits for this thread's groups of copies, but for the latest `Pending`.
template <int Pending = 0>
SURI_DEVICE void await_copies() {
  asm volatile(SURI_IF("sm >= 80", "cp.async.wait_group %0;")::"n"(Pending) : "memory");
}

}  // namespace suri::cuda
