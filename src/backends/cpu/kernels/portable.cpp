#define SURI_ISA portable
#include "backends/cpu/kernels/primitives_portable.h"
#include "backends/cpu/kernels/table.h"

const suri::cpu::Kernels& suri::cpu::portable_kernels() { return portable::kKernels; }
