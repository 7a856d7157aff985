#include "backends/opencl/device.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/format.h"
#include "base/os/machine.h"

namespace suri::opencl {
namespace {

// What can be asked of a device.
constexpr uint32_t kType = 0x1000;
constexpr uint32_t kMostGroupThreads = 0x1004;
constexpr uint32_t kMostThreadsByAxis = 0x1005;
constexpr uint32_t kLargestBuffer = 0x1010;
constexpr uint32_t kGlobalBytes = 0x101F;
constexpr uint32_t kLocalBytes = 0x1023;
constexpr uint32_t kIsLittleEndian = 0x1026;
constexpr uint32_t kIsAvailable = 0x1027;
constexpr uint32_t kHasCompiler = 0x1028;
constexpr uint32_t kName = 0x102B;
constexpr uint32_t kDriverVersion = 0x102D;
constexpr uint32_t kSharesHostMemory = 0x1035;
constexpr uint32_t kLanguageVersion = 0x103D;

constexpr uint64_t kCpuType = 2;
constexpr uint64_t kGpuType = 4;
constexpr uint64_t kAllTypes = 0xFFFFFFFF;

/// A phone's GPU may refuse a larger workgroup, whatever it says, if the kernel has many registers.
constexpr size_t kWantedThreads = 64;
constexpr int kLeastThreads = 16;
constexpr int kLeastLocalBytes = 4096;
/// Kernels count bytes in signed integers.
constexpr uint64_t kMostBufferBytes = INT32_MAX;

/// Zero if the driver does not say.
template <class Value>
Value ask(Handle device, uint32_t what) {
  Value value{};
  api().get_device_info(device, what, sizeof value, &value, nullptr);
  return value;
}

std::string ask_text(Handle device, uint32_t what) {
  return text_from([&](size_t room, void* text, size_t* size) {
    return api().get_device_info(device, what, room, text, size);
  });
}

/// Having none is an error to OpenCL, and one broken driver must not hide the others' devices.
template <class Get>
std::vector<Handle> handles_from(const Get& get) {
  uint32_t count = 0;
  if (get(0, nullptr, &count) != 0 || count == 0) return {};
  std::vector<Handle> handles(count);
  if (get(count, handles.data(), nullptr) != 0) return {};
  return handles;
}

GpuInfo::Grade grade_of(Handle device, const std::string& name) {
  // Windows has a software device that may call itself a GPU.
  if ((ask<uint64_t>(device, kType) & (kCpuType | kGpuType)) != kGpuType ||
      name == "Microsoft Basic Render Driver") {
    return GpuInfo::Grade::software;
  }
  return ask<uint32_t>(device, kSharesHostMemory) != 0 ? GpuInfo::Grade::integrated
                                                       : GpuInfo::Grade::discrete;
}

std::string problem_of(Handle device, const Limits& limits) {
  if (ask<uint32_t>(device, kIsAvailable) == 0) return "it is not available";
  if (ask<uint32_t>(device, kHasCompiler) == 0) return "its driver has no compiler";
  if (ask_text(device, kLanguageVersion) < "OpenCL C 1.2") return "it lacks OpenCL C 1.2";
  if (ask<uint32_t>(device, kIsLittleEndian) == 0) return "it is big-endian";
  if (limits.threads < kLeastThreads) {
    return format("its workgroups have fewer than {} threads", kLeastThreads);
  }
  if (limits.local_bytes < kLeastLocalBytes) {
    return format("it has less than {} of local memory", format_bytes(kLeastLocalBytes));
  }
  return "";
}

}  // namespace

Device::Device(Handle platform, Handle handle)
    : platform(platform), handle(handle), driver_version(ask_text(handle, kDriverVersion)) {
  info.description = ask_text(handle, kName);
  info.grade = grade_of(handle, info.description);
  info.total_bytes = ask<uint64_t>(handle, kGlobalBytes);
  info.free_bytes = free_bytes(0);
  const size_t threads = std::min({kWantedThreads, ask<size_t>(handle, kMostGroupThreads),
                                   ask<std::array<size_t, 8>>(handle, kMostThreadsByAxis)[0]});
  limits = {.buffer_bytes = std::min(kMostBufferBytes, ask<uint64_t>(handle, kLargestBuffer)),
            .threads = static_cast<int>(std::bit_floor(threads)),
            .local_bytes =
                static_cast<int>(std::min<uint64_t>(1 << 20, ask<uint64_t>(handle, kLocalBytes))),
            .launch_work = info.grade == GpuInfo::Grade::integrated ? 2e9 : 2e10};
  info.problem = problem_of(handle, limits);
}

uint64_t Device::free_bytes(uint64_t taken) const {
  const bool is_discrete = info.grade == GpuInfo::Grade::discrete;
  // A desktop is likely to hold some of a card.
  const uint64_t usable = info.total_bytes - (is_discrete ? info.total_bytes / 8 : 0);
  const uint64_t left = usable - std::min(usable, taken);
  return is_discrete ? left : std::min(left, os::available_memory());
}

std::vector<Device> list_devices() {
  std::vector<Device> devices;
  for (Handle platform : handles_from(api().get_platform_ids)) {
    const auto get = [&](uint32_t room, Handle* handles, uint32_t* count) {
      return api().get_device_ids(platform, kAllTypes, room, handles, count);
    };
    for (Handle handle : handles_from(get)) devices.emplace_back(platform, handle);
  }
  return devices;
}

}  // namespace suri::opencl
