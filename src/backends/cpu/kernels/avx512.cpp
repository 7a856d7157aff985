#include "backends/cpu/kernels/prelude.h"

#if defined(__x86_64__)

// GCC 12 warns about the operands that its own intrinsics leave undefined (its bug 105593).
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "backends/cpu/kernels/x86_features.h"

// A compiler emits BF16 instructions only where they are asked for, so both sets share the rest.
SURI_PUSH_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")
#include "backends/cpu/kernels/primitives_avx512.h"
// The primitives come first.
#include "backends/cpu/kernels/brain_pairs.h"
#include "backends/cpu/kernels/byte_quads.h"
#include "backends/cpu/kernels/register_codebook.h"
#include "backends/cpu/kernels/table.h"
SURI_POP_TARGET

namespace suri::cpu {
namespace {

MatrixKernels matrix_with_brain_pairs(WeightType type, bool exact) {
  if (type == WeightType::BF16 && !exact)
    return avx512::kMatrixKernels<avx512::BrainPairMatrix::Layout, avx512::BrainPairMatrix>;
  return avx512::matrix(type, exact);
}

constexpr Kernels kWithBrainPairs = avx512::kKernels.with("AVX-512-BF16", matrix_with_brain_pairs);

}  // namespace

std::vector<const Kernels*> avx512_kernels() {
  const X86Features features;
  if (!features.avx512_vnni) return {};
  if (!features.avx512_bf16) return {&avx512::kKernels};
  // Rounding the input is known to buy speed only on AMD's cores.
  if (features.is_amd) return {&kWithBrainPairs, &avx512::kKernels};
  return {&avx512::kKernels, &kWithBrainPairs};
}

}  // namespace suri::cpu

#else

std::vector<const suri::cpu::Kernels*> suri::cpu::avx512_kernels() { return {}; }

#endif
