#include "backends/cpu/kernels/prelude.h"

// Clang declares these instructions only if the whole file is compiled for them.
#if defined(__aarch64__) && (!defined(__clang__) || defined(__ARM_FEATURE_DOTPROD))

#include <arm_neon.h>

#include "base/os/machine.h"

#if !defined(__ARM_FEATURE_DOTPROD)
SURI_PUSH_TARGET("arch=armv8.2-a+dotprod")
#endif
#include "backends/cpu/kernels/primitives_neon.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_quads.h"
#include "backends/cpu/kernels/table.h"
#if !defined(__ARM_FEATURE_DOTPROD)
SURI_POP_TARGET
#endif

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define SURI_I8MM
#include "backends/cpu/kernels/square_tile.h"
#elif !defined(__clang__)
#define SURI_I8MM
#pragma GCC push_options
#if defined(__ARM_FEATURE_DOTPROD)
#pragma GCC target("+i8mm")
#else
#pragma GCC target("arch=armv8.2-a+dotprod+i8mm")
#endif
#include "backends/cpu/kernels/square_tile.h"
#pragma GCC pop_options
#endif

std::vector<const suri::cpu::Kernels*> suri::cpu::neon_kernels() {
  if (!os::arm_features().dot_products) return {};
#if defined(SURI_I8MM)
  static constexpr Kernels kWithI8mm =
      neon::kKernels.with("i8mm", neon::matrix<neon::SquareSchedule>);
  if (os::arm_features().int8_matrices) return {&kWithI8mm, &neon::kKernels};
#endif
  return {&neon::kKernels};
}

#else

std::vector<const suri::cpu::Kernels*> suri::cpu::neon_kernels() { return {}; }

#endif
