#include "backends/cpu/kernels/prelude.h"

#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/x86_features.h"

SURI_PUSH_TARGET("avx2,fma,f16c")
#include "backends/cpu/kernels/primitives_avx2.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_pairs.h"
#include "backends/cpu/kernels/table.h"
SURI_POP_TARGET

std::vector<const suri::cpu::Kernels*> suri::cpu::avx2_kernels() {
  if (!X86Features().avx2) return {};
  return {&avx2::kKernels};
}

#else

std::vector<const suri::cpu::Kernels*> suri::cpu::avx2_kernels() { return {}; }

#endif
