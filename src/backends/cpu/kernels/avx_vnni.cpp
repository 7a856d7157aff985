#include "backends/cpu/kernels/prelude.h"

#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/x86_features.h"

#define SURI_AVX_VNNI
SURI_PUSH_TARGET("avx2,fma,f16c,avxvnni")
#include "backends/cpu/kernels/primitives_avx2.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_quads.h"
#include "backends/cpu/kernels/table.h"
SURI_POP_TARGET

std::vector<const suri::cpu::Kernels*> suri::cpu::avx_vnni_kernels() {
  if (!X86Features().avx_vnni) return {};
  return {&avx_vnni::kKernels};
}

#else

std::vector<const suri::cpu::Kernels*> suri::cpu::avx_vnni_kernels() { return {}; }

#endif
