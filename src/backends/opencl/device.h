#pragma once

#include <string>
#include <vector>

#include "backends/opencl/api.h"
#include "program/gpu_info.h"

namespace suri::opencl {

struct Limits {
  uint64_t buffer_bytes = 0;
  /// Of every workgroup.
  int threads = 0;
  int local_bytes = 0;
  /// The multiply-adds of one launch, which must stay clear of a desktop's watchdog.
  double launch_work = 0;
};

/// What a driver says of a device, before it is opened.
struct Device {
  Device(Handle platform, Handle handle);

  /// OpenCL cannot tell what other programs hold, so this is an estimate.
  uint64_t free_bytes(uint64_t taken) const;

  Handle platform;
  Handle handle;
  GpuInfo info;
  Limits limits;
  std::string driver_version;
};

/// Throws if there is no loader.
std::vector<Device> list_devices();

}  // namespace suri::opencl
