#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/cpu.h"

namespace suri::testing {

/// Every set of kernels in this build, whether or not the processor can run it.
inline constexpr std::array kCpuKernels = {
    "portable",
#if defined(__x86_64__)
    "AVX2",     "AVX-VNNI", "AVX-512", "AVX-512-BF16",
#elif defined(__aarch64__)
    "NEON",
    "i8mm",
#endif
};

inline bool has_cpu_kernels(const std::string& name) {
  const std::vector<std::string> names = cpu_kernel_names();
  return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace suri::testing
