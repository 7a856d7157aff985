#include "backends/cpu/kernels/primitives_portable.h"
// The primitives come first.
#include "backends/cpu/kernels/byte_pairs.h"
#include "backends/cpu/kernels/table.h"

std::vector<const suri::cpu::Kernels*> suri::cpu::portable_kernels() {
  return {&portable::kKernels};
}
