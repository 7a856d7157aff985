#pragma once

// Hopper's wgmma: four warps multiply their `a`s by a whole tile of tokens in shared memory, in the
// background. The registers are laid out as in tensor_cores.cuh.

#include "backends/cuda/kernels/tile.cuh"

namespace suri::cuda {

/// Registers of their own for an `a`, written just here. nvcc does not know that wgmma goes on
/// reading them, and would otherwise reuse them too soon.
SURI_DEVICE uint4 pinned(uint4 a) {
  const auto copy = [](uint32_t word) {
    uint32_t own;
    asm volatile("mov.b32 %0, %1;" : "=r"(own) : "r"(word));
    return own;
  };
  return {copy(a.x), copy(a.y), copy(a.z), copy(a.w)};
}

/// Stops nvcc from moving the uses of sums above this point.
SURI_DEVICE void pin(float4& r) {
  asm volatile("" : "+f"(r.x), "+f"(r.y), "+f"(r.z), "+f"(r.w)::"memory");
}

SURI_DEVICE void begin_warpgroup_batch() {
  asm volatile(SURI_IF("warpgroups == 1", "wgmma.fence.sync.aligned;")::: "memory");
}

SURI_DEVICE void end_warpgroup_batch() {
  asm volatile(SURI_IF("warpgroups == 1", "wgmma.commit_group.sync.aligned;")::: "memory");
}

/// Waits for all batches but the latest `Pending`, whose registers must not be touched till then.
template <int Pending>
SURI_DEVICE void await_warpgroup() {
  asm volatile(SURI_IF("warpgroups == 1", "wgmma.wait_group.sync.aligned %0;")::"n"(Pending)
               : "memory");
}

/// Names 16 columns of a panel: the address in 16s, 1,024 bytes from eight rows to the next eight,
/// and the 128-byte swizzle.
SURI_DEVICE uint64_t describe_panel(const std::byte* panel, int step) {
  const uint64_t start = (shared_address(panel + 32 * step) & 0x3FFFF) >> 4;
  return start | uint64_t{1} << 16 | uint64_t{1024 >> 4} << 32 | uint64_t{1} << 62;
}

#define SURI_SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define SURI_SUMS_32 SURI_SUMS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SURI_SUMS_64 \
  SURI_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SURI_SUMS_128                                                                \
  SURI_SUMS_64                                                                       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SURI_WGMMA(n, condition)                                                            \
  SURI_IF("warpgroups == 1 and tokens " condition,                                          \
          "{ .reg .pred adds; setp.ne.b32 adds, 1, 0; wgmma.mma_async.sync.aligned.m64n" #n \
          "k16.f32.f16.f16 {" SURI_SUMS_##n "}, {%64, %65, %66, %67}, %68, adds, 1, 1, 0; }")
#define SURI_FOUR(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
#define SURI_SIXTEEN(i) SURI_FOUR(i), SURI_FOUR(i + 1), SURI_FOUR(i + 2), SURI_FOUR(i + 3)

/// For up to 128 tokens.
SURI_DEVICE void multiply_by_panel(float4* sums, uint4 a, uint64_t panel) {
  asm volatile(SURI_WGMMA(16, "== 16") SURI_WGMMA(32, "== 32") SURI_WGMMA(64, "== 64")
                   SURI_WGMMA(128, ">= 128")
               : SURI_SIXTEEN(0), SURI_SIXTEEN(4), SURI_SIXTEEN(8), SURI_SIXTEEN(12)
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(panel)
               : "memory");
}

}  // namespace suri::cuda
