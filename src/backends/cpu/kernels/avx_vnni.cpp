#include "backends/cpu/kernels/prelude.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <immintrin.h>

#define SURI_AVX_VNNI
SURI_PUSH_TARGET("avx2,fma,f16c,avxvnni")
#include "backends/cpu/kernels/primitives_avx2.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_quads.h"
#include "backends/cpu/kernels/table.h"
SURI_POP_TARGET

std::vector<const suri::cpu::Kernels*> suri::cpu::avx_vnni_kernels() {
  // Clang's __builtin_cpu_supports does not know AVX-VNNI.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  constexpr unsigned kAvxVnni = 1 << 4;
  if (avx2_kernels().empty() || (eax & kAvxVnni) == 0) return {};
  return {&avx_vnni::kKernels};
}

#else

std::vector<const suri::cpu::Kernels*> suri::cpu::avx_vnni_kernels() { return {}; }

#endif
