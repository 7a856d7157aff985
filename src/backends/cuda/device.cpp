#include "backends/cuda/device.h"

#include <array>
#include <bit>

#include "base/error.h"
#include "base/os/machine.h"

namespace suri::cuda {
namespace {

constexpr int kOldestChip = 75;

}  // namespace

DeviceFacts::DeviceFacts(int index) {
  constexpr std::string_view kAction = "ask NVIDIA's driver about a GPU";
  int count = 0;
  check(driver().cuDeviceGetCount(&count), kAction);
  if (index < 0 || index >= count) {
    fail("there is no device cuda:{}; `suri devices` lists the {} found", index, count);
  }
  check(driver().cuDeviceGet(&handle, index), kAction);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, handle), kAction);
    return value;
  };
  chip = {10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, handle), kAction);
  size_t total = 0;
  check(driver().cuDeviceTotalMem(&total, handle), kAction);
  info = {.description = format("{}, sm_{}", name.data(), chip.sm), .total_bytes = total};
  CUuuid uuid{};
  check(driver().cuDeviceGetUuid(&uuid, handle), kAction);
  info.uuid = std::bit_cast<decltype(info.uuid)>(uuid);
  if (attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0) info.grade = GpuInfo::Grade::integrated;
  if (chip.sm < kOldestChip) {
    info.problem = "suri's CUDA kernels need sm_75 or later; use --device vulkan";
  } else if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_PROHIBITED) {
    info.problem = "its compute mode is set to prohibited";
  }
}

Device::Scope::Scope(const Device& device) {
  check(driver().cuCtxPushCurrent(device.context_), "use the GPU");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver is already open.
Device::Scope::~Scope() {
  CUcontext own = nullptr;
  driver().cuCtxPopCurrent(&own);
}

Device::Device(int index) : facts(index) {
  if (!facts.info.problem.empty()) {
    fail("cuda:{} ({}) cannot be used: {}", index, facts.info.description, facts.info.problem);
  }
  check(driver().cuDevicePrimaryCtxRetain(&context_, facts.handle), format("open cuda:{}", index));
}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver is already open.
Device::~Device() { driver().cuDevicePrimaryCtxRelease(facts.handle); }

uint64_t Device::free_bytes() const {
  // For an integrated GPU, the driver would not count the system's file cache as free.
  if (facts.info.grade == GpuInfo::Grade::integrated) return os::available_memory();
  const Scope scope(*this);
  size_t free = 0;
  size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "ask how much of the GPU's memory is free");
  return free;
}

void Device::clean_up(const std::function<void()>& work) const {
  if (driver().cuCtxPushCurrent(context_) != CUDA_SUCCESS) return;
  work();
  CUcontext own = nullptr;
  driver().cuCtxPopCurrent(&own);
}

}  // namespace suri::cuda
