#include "backends/cuda/driver.h"

#include <mutex>

#include "base/error.h"
#include "base/os/shared_library.h"

namespace suri::cuda {
namespace {

/// The first that reads the kernels' version of PTX.
constexpr int kOldestDriver = 12000;

template <class Function>
void find_function(os::SharedLibrary& library, const char* name, Function& function) {
  if (!library.find(name, function)) {
    fail("NVIDIA's driver lacks {}; suri needs version 525 (CUDA 12.0) or later", name);
  }
}

std::string describe_result(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return format("CUDA error {}", static_cast<int>(result));
  }
  return format("{} ({})", text, name);
}

/// A kernel's fault, which by cuda.h spoils the whole process's CUDA.
bool is_lasting(CUresult result) {
  return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_TIMEOUT ||
         (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED);
}

struct LastingFault {
  std::mutex mutex;
  std::string message;
};

LastingFault& first_lasting_fault() {
  static LastingFault fault;
  return fault;
}

Driver open_driver() {
  os::SharedLibrary library(os::SharedLibrary::Name::cuda);
  if (!library) throw NoGpu(format("cannot open NVIDIA's driver ({})", library.problem()));
  Driver api;
#define SURI_QUOTE(name) #name
#define SURI_FIND(name) find_function(library, SURI_QUOTE(name), api.name);
  SURI_CUDA_FUNCTIONS(SURI_FIND)
#undef SURI_FIND
#undef SURI_QUOTE
  find_function(library, "cuEventElapsedTime", api.event_elapsed_time);
  CUresult result = api.cuInit(0);
  if (result == CUDA_SUCCESS) result = api.cuDriverGetVersion(&api.version);
  if (result != CUDA_SUCCESS) {
    const std::string message = "cannot start CUDA: " + describe_result(api, result);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) throw NoGpu(message);
    throw Error(message);
  }
  if (api.version < kOldestDriver) {
    fail("NVIDIA's driver is for CUDA {}.{}; suri needs version 525 (CUDA 12.0) or later",
         api.version / 1000, api.version % 1000 / 10);
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  std::string message = format("cannot {}: {}", action, describe_result(driver(), result));
  if (is_lasting(result)) {
    message += "; CUDA cannot be used again until this program is restarted";
    LastingFault& fault = first_lasting_fault();
    const std::lock_guard lock(fault.mutex);
    if (fault.message.empty()) fault.message = message;
  }
  fail("{}", message);
}

std::string lasting_fault() {
  LastingFault& fault = first_lasting_fault();
  const std::lock_guard lock(fault.mutex);
  return fault.message;
}

}  // namespace suri::cuda
