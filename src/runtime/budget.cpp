#include "runtime/budget.h"

#include <algorithm>

#include "base/format.h"

namespace suri {
namespace {

constexpr uint64_t kMebibyte = 1 << 20;
/// For the tokenizer, requests and stacks.
constexpr uint64_t kSystemReserve = 128 * kMebibyte;
/// For the driver's pipelines, command buffers and rounding.
constexpr uint64_t kGpuReserve = 256 * kMebibyte;
/// What a desktop may come to want does not grow with the card.
constexpr uint64_t kMostGpuMargin = 768 * kMebibyte;

}  // namespace

Budget::Budget(const Devices& devices, int device, const PlanRequest& request)
    : name_(devices[device]->name()), members_{device}, free_(devices[device]->free_bytes()) {
  const Backend* backend = devices[device];
  const bool is_system = device > std::ssize(gpus_of(devices)) || device == kCpuDevice;
  limit_ = is_system ? request.ram_limit : request.vram_limit;
  if (backend->is_remote()) {
    limit_ = request.ranks.remote.at(backend).limit;
  } else if (backend->uses_system_memory()) {
    free_ /= request.ranks.neighbours;
  }
  if (limit_ == 0) limit_ = UINT64_MAX;
  limit_flag_ = is_system ? "--ram-limit" : "--vram-limit";
  reserve_ = is_system ? kSystemReserve : kGpuReserve;
  margin_ = is_system ? free_ / 10 : std::min(free_ / 10, kMostGpuMargin);
  for (int gpu = 1; device == kCpuDevice && gpu < std::ssize(devices); ++gpu) {
    if (devices[gpu]->uses_system_memory()) members_.push_back(gpu);
  }
}

uint64_t Budget::room(Margin margin) const {
  const uint64_t kept = reserve_ + (margin == Margin::polite ? margin_ : 0);
  return std::min(limit_, free_ - std::min(free_, kept));
}

Usage Budget::charge(std::span<const Usage> usages) const {
  Usage sum;
  for (const int device : members_) sum = sum + usages[device];
  return sum;
}

std::string Budget::describe_shortage(std::span<const Usage> usages) const {
  const Usage usage = charge(usages);
  const bool limited = room(Margin::none) == limit_;
  const uint64_t reserve = limited ? 0 : reserve_;
  return format("needs {} (weights {}, KV cache {}, workspace {}), but {}",
                format_bytes(usage.total() + reserve), format_bytes(usage.weights),
                format_bytes(usage.cache), format_bytes(usage.workspace + reserve),
                limited ? format("{} allows {}", limit_flag_, format_bytes(limit_))
                        : format("{} has {} free", name_, format_bytes(free_)));
}

}  // namespace suri
