#include "backends/cpu/kernels/primitives_portable.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_pairs.h"
#include "backends/cpu/kernels/float_matrix.h"

#if !defined(__aarch64__) && !defined(__FMA__)
// BF16 is not promised the same bits everywhere, and rounding only once takes five times as long.
template <>
SURI_INLINE suri::cpu::portable::Floats suri::cpu::portable::Column<suri::BrainFloat>::add(
    Floats sums, Floats weights, const float* input) {
  return weights * *input + sums;
}
#endif

#include "backends/cpu/kernels/table.h"

std::vector<const suri::cpu::Kernels*> suri::cpu::portable_kernels() {
  return {&portable::kKernels};
}
