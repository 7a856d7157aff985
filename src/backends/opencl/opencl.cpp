#include "backends/opencl/opencl.h"

#include "backends/gpu/backend.h"
#include "backends/opencl/context.h"
#include "backends/opencl/encoder.h"
#include "suri/error.h"

namespace suri {

std::vector<GpuInfo> opencl_devices() {
  std::vector<GpuInfo> found;
  try {
    for (const opencl::Device& device : opencl::list_devices()) found.push_back(device.info);
  } catch (const Error&) {  // `make_opencl_backend` says why
  }
  return found;
}

std::unique_ptr<Backend> make_opencl_backend(const OpenclOptions& options) {
  const auto context = std::make_shared<opencl::Context>(options.device);
  return gpu::make_backend(context,
                           opencl::make_kernels(context->device.limits, options.deterministic));
}

}  // namespace suri
