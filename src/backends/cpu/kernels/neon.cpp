#include "backends/cpu/kernels/prelude.h"

// Clang declares the dot products only if the whole file is compiled for them.
#if defined(__aarch64__) && defined(__linux__) && \
    (!defined(__clang__) || defined(__ARM_FEATURE_DOTPROD))

#include <arm_neon.h>
#include <asm/hwcap.h>
#include <sys/auxv.h>

#if !defined(__ARM_FEATURE_DOTPROD)
#define SURI_SWITCHED_TARGET
#pragma GCC push_options
#pragma GCC target("arch=armv8.2-a+dotprod")
#endif

#include "backends/cpu/kernels/primitives_neon.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_quads.h"
#include "backends/cpu/kernels/table.h"

#if defined(SURI_SWITCHED_TARGET)
#pragma GCC pop_options
#endif

const suri::cpu::Kernels* suri::cpu::neon_kernels() {
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? &neon::kKernels : nullptr;
}

#else

const suri::cpu::Kernels* suri::cpu::neon_kernels() { return nullptr; }

#endif
