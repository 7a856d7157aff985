// Compiled in place of the rest of this folder where the build finds no nvcc.

#include "backends/cuda/cuda.h"
#include "base/error.h"

namespace suri {

std::vector<GpuInfo> cuda_devices(bool /*with_free_bytes*/) { return {}; }

std::string cuda_fault() { return ""; }

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& /*options*/) {
  fail(
      "this suri was built without CUDA; put the CUDA toolkit's nvcc on PATH and build it again, "
      "or use --device vulkan");
}

}  // namespace suri
