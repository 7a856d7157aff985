#include "backends/cuda/cuda.h"

#include "backends/cuda/context.h"
#include "backends/cuda/encoder.h"
#include "backends/gpu/backend.h"

namespace suri::cuda {
namespace {

constexpr const char* kUnknownGpu = "an NVIDIA GPU";

GpuInfo describe_device(int index, bool with_free_bytes) {
  GpuInfo info{.description = kUnknownGpu};
  try {
    info = DeviceFacts(index).info;
    if (with_free_bytes && info.problem.empty()) info.free_bytes = Device(index).free_bytes();
  } catch (const Error& error) {
    info.problem = error.what();  // such as another process having it all
  }
  return info;
}

}  // namespace
}  // namespace suri::cuda

namespace suri {

std::vector<GpuInfo> cuda_devices(bool with_free_bytes) {
  int count = 0;
  try {
    cuda::check(cuda::driver().cuDeviceGetCount(&count), "count the GPUs");
  } catch (const cuda::NoGpu&) {
    return {};  // `make_cuda_backend` says why
  } catch (const Error& error) {
    return {{.description = cuda::kUnknownGpu, .problem = error.what()}};
  }
  std::vector<GpuInfo> devices(count);
  for (int i = 0; i < count; ++i) devices[i] = cuda::describe_device(i, with_free_bytes);
  return devices;
}

std::string cuda_fault() { return cuda::lasting_fault(); }

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options) {
  const auto context = std::make_shared<cuda::Context>(options);
  return gpu::make_backend(
      context, cuda::make_kernels({context->chip(), options.deterministic, context->meeting()}));
}

}  // namespace suri
