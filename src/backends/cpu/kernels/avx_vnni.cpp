#include "backends/cpu/kernels/prelude.h"

#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/x86_features.h"

#define SURI_AVX_VNNI
SURI_PUSH_TARGET("avx2,fma,f16c,avxvnni")
#include "backends/cpu/kernels/primitives_avx2.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_quads.h"
#include "backends/cpu/kernels/integer_matrix.h"
SURI_POP_TARGET

namespace suri::cpu::avx_vnni {
namespace {

template <class Block>
void use_own_product(MatrixKernels& kernels) {
  using Product = IntegerMatrix<Block, LaneSchedule>;
  kernels.input_bytes = Product::input_bytes;
  kernels.prepare = Product::prepare;
  kernels.multiply = Product::multiply;
}

/// AVX2's kernels and layouts serve for everything but the products of integers.
template <class... Blocks>
MatrixKernels matrix(WeightType type, bool exact, BlockList<Blocks...> /*list*/) {
  MatrixKernels kernels = avx2_kernels().front()->matrix(type, exact);
  ((type == Blocks::kType ? use_own_product<Blocks>(kernels) : void()), ...);
  return kernels;
}

}  // namespace
}  // namespace suri::cpu::avx_vnni

std::vector<const suri::cpu::Kernels*> suri::cpu::avx_vnni_kernels() {
  if (!X86Features().avx_vnni) return {};
  static const Kernels kernels = avx2_kernels().front()->with(
      avx_vnni::kName,
      [](WeightType type, bool exact) { return avx_vnni::matrix(type, exact, AllBlocks{}); });
  return {&kernels};
}

#else

std::vector<const suri::cpu::Kernels*> suri::cpu::avx_vnni_kernels() { return {}; }

#endif
