#pragma once

// NVIDIA's driver, opened at run time so that suri starts without one. Nothing of the CUDA toolkit
// is linked.

#include <cuda.h>

#include <string>
#include <string_view>

#include "suri/error.h"

namespace suri::cuda {

// cuda.h makes many of these names macros for their current versions, here as elsewhere.
#define SURI_CUDA_FUNCTIONS(X)   \
  X(cuCtxPopCurrent)             \
  X(cuCtxPushCurrent)            \
  X(cuDeviceGet)                 \
  X(cuDeviceGetAttribute)        \
  X(cuDeviceGetCount)            \
  X(cuDeviceGetName)             \
  X(cuDeviceGetUuid)             \
  X(cuDevicePrimaryCtxRelease)   \
  X(cuDevicePrimaryCtxRetain)    \
  X(cuDeviceTotalMem)            \
  X(cuDriverGetVersion)          \
  X(cuEventCreate)               \
  X(cuEventDestroy)              \
  X(cuEventRecord)               \
  X(cuFuncSetAttribute)          \
  X(cuGetErrorName)              \
  X(cuGetErrorString)            \
  X(cuGraphDestroy)              \
  X(cuGraphExecDestroy)          \
  X(cuGraphInstantiateWithFlags) \
  X(cuGraphLaunch)               \
  X(cuInit)                      \
  X(cuLaunchKernelEx)            \
  X(cuMemAlloc)                  \
  X(cuMemFree)                   \
  X(cuMemFreeHost)               \
  X(cuMemGetInfo)                \
  X(cuMemHostAlloc)              \
  X(cuMemcpyDtoDAsync)           \
  X(cuMemcpyDtoHAsync)           \
  X(cuMemcpyHtoDAsync)           \
  X(cuMemsetD8Async)             \
  X(cuModuleGetFunction)         \
  X(cuModuleLoadDataEx)          \
  X(cuModuleUnload)              \
  X(cuStreamBeginCapture)        \
  X(cuStreamCreate)              \
  X(cuStreamDestroy)             \
  X(cuStreamEndCapture)          \
  X(cuStreamSynchronize)

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define SURI_DECLARE(name) decltype(&::name) name = nullptr;
  SURI_CUDA_FUNCTIONS(SURI_DECLARE)
#undef SURI_DECLARE
  /// The first version, since the second needs a recent driver.
  decltype(&::cuEventElapsedTime) event_elapsed_time = nullptr;
  /// 12030 for CUDA 12.3.
  int version = 0;
};

/// There is no driver, or it has no GPU to drive, as on many a machine where nothing is wrong.
class NoGpu : public Error {
 public:
  using Error::Error;
};

/// Throws, naming the cause, if there is no driver, it is broken or too old, or it finds no GPU.
const Driver& driver();

/// Throws unless `result` is a success. `action` follows "cannot".
void check(CUresult result, std::string_view action);
/// The first error of `check` that has spoilt the whole process's CUDA, or empty.
std::string lasting_fault();

}  // namespace suri::cuda
