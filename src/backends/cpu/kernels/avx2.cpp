#include "backends/cpu/kernels/prelude.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

#include "backends/cpu/kernels/primitives_avx2.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_pairs.h"
#include "backends/cpu/kernels/table.h"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const suri::cpu::Kernels* suri::cpu::avx2_kernels() {
  // Clang's __builtin_cpu_supports does not know F16C.
  std::array<unsigned, 4> features{};
  __cpuid(1, features[0], features[1], features[2], features[3]);
  const bool has_f16c = (features[2] & bit_F16C) != 0;
  const bool usable = has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return usable ? &avx2::kKernels : nullptr;
}

#else

const suri::cpu::Kernels* suri::cpu::avx2_kernels() { return nullptr; }

#endif
