#include "server/models/memory_budget.h"

#include <algorithm>

namespace suri::server {
namespace {

constexpr const char* kSystemMemory = "system";
/// What each model takes beyond its plan, for its tokenizer and requests.
constexpr uint64_t kUnplannedBytes = uint64_t{128} << 20;

bool is_gpu(const DevicePlan& device) {
  return !device.name.starts_with("cpu") && !device.name.starts_with("reference");
}

/// A GPU with no memory of its own counts against both its own size and the system's.
uint64_t bytes_in(const MemoryPlan& plan, const std::string& memory) {
  uint64_t bytes = 0;
  for (const DevicePlan& device : plan.devices) {
    if (memory == kSystemMemory ? device.uses_system_memory : device.name == memory) {
      bytes += device.bytes;
    }
  }
  return bytes;
}

}  // namespace

void MemoryBudget::learn(const MemoryPlan& plan, const LoadOptions& options) {
  for (const DevicePlan& device : plan.devices) {
    const bool gpu = is_gpu(device);
    Capacity& capacity = capacities_[gpu ? device.name : kSystemMemory];
    // Plans that were made while models were loaded saw less than there is.
    capacity.bytes = std::max(capacity.bytes, device.free_bytes);
    capacity.limited = capacity.bytes == (gpu ? options.vram_limit : options.ram_limit);
  }
  if (options.ram_limit > 0)
    capacities_.try_emplace(kSystemMemory, Capacity{options.ram_limit, true});
}

bool MemoryBudget::holds(const MemoryPlan& newcomer,
                         std::span<const MemoryPlan* const> loaded) const {
  if (loaded.empty()) return true;
  // Weights that are read at every step need all the file cache that they can get.
  if (newcomer.streamed_bytes > 0) return false;
  for (const auto& [memory, capacity] : capacities_) {
    uint64_t bytes = bytes_in(newcomer, memory);
    if (bytes == 0) continue;
    for (const MemoryPlan* plan : loaded) bytes += bytes_in(*plan, memory);
    if (!capacity.limited) bytes += (loaded.size() + 1) * kUnplannedBytes;
    if (bytes > capacity.bytes) return false;
  }
  return true;
}

uint64_t gpu_bytes(const MemoryPlan& plan) {
  uint64_t bytes = 0;
  for (const DevicePlan& device : plan.devices) bytes += is_gpu(device) ? device.bytes : 0;
  return bytes;
}

bool falls_short(const MemoryPlan& plan, const MemoryPlan& best) {
  const auto gpus = [](const MemoryPlan& each) {
    return std::ranges::count_if(each.devices, is_gpu);
  };
  const bool is_spread_further = gpus(plan) > 1 && gpus(plan) > gpus(best);
  return is_spread_further || plan.context < best.context ||
         plan.streamed_bytes > best.streamed_bytes || gpu_bytes(plan) < gpu_bytes(best) ||
         (best.has_projector && !plan.has_projector);
}

}  // namespace suri::server
