#include "backends/cpu/kernels/prelude.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <immintrin.h>

SURI_PUSH_TARGET("avx2,fma,f16c")
#include "backends/cpu/kernels/primitives_avx2.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_pairs.h"
#include "backends/cpu/kernels/table.h"
SURI_POP_TARGET

std::vector<const suri::cpu::Kernels*> suri::cpu::avx2_kernels() {
  // Clang's __builtin_cpu_supports does not know F16C.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  if ((ecx & bit_F16C) == 0 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return {};
  }
  return {&avx2::kKernels};
}

#else

std::vector<const suri::cpu::Kernels*> suri::cpu::avx2_kernels() { return {}; }

#endif
