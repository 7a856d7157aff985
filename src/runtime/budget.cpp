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

Budget Budget::of_system(const Backend& cpu, uint64_t limit) {
  Budget budget;
  budget.device_ = cpu.name();
  budget.limit_flag_ = "--ram-limit";
  budget.free_ = cpu.free_bytes();
  budget.limit_ = limit > 0 ? limit : UINT64_MAX;
  budget.reserve_ = kSystemReserve;
  budget.margin_ = budget.free_ / 10;
  return budget;
}

Budget Budget::of_gpu(const Backend& gpu, uint64_t limit) {
  Budget budget = of_system(gpu, limit);
  budget.limit_flag_ = "--vram-limit";
  budget.reserve_ = kGpuReserve;
  budget.margin_ = std::min(budget.margin_, kMostGpuMargin);
  return budget;
}

uint64_t Budget::room(Margin margin) const {
  const uint64_t kept = reserve_ + (margin == Margin::polite ? margin_ : 0);
  return std::min(limit_, free_ - std::min(free_, kept));
}

uint64_t Budget::offered() const { return std::min(limit_, free_); }

std::string Budget::describe_shortage(const Usage& usage) const {
  const bool limited = room(Margin::none) == limit_;
  const uint64_t reserve = limited ? 0 : reserve_;
  return format("needs {} (weights {}, KV cache {}, workspace {}), but {}",
                format_bytes(usage.total() + reserve), format_bytes(usage.weights),
                format_bytes(usage.cache), format_bytes(usage.workspace + reserve),
                limited ? format("{} allows {}", limit_flag_, format_bytes(limit_))
                        : format("{} has {} free", device_, format_bytes(free_)));
}

}  // namespace suri
