#include "backends/gpu/arena.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numbers.h"

namespace suri::gpu {

uint64_t padded(uint64_t bytes) { return round_up(std::max<uint64_t>(bytes, 1), kRangeAlignment); }

int Arena::how_many_fit(int count, uint64_t each_bytes) const {
  // One that is too large is left for `plan` to refuse.
  return static_cast<int>(std::clamp<uint64_t>(largest_ / each_bytes, 1, count));
}

Arena::Slot Arena::plan(uint64_t bytes, std::string_view what) {
  bytes = padded(bytes);
  if (bytes > largest_) {
    fail("{} would take {}, but a buffer on this GPU holds at most {}", what, format_bytes(bytes),
         format_bytes(largest_));
  }
  if (sizes_.empty() || bytes > largest_ - sizes_.back()) sizes_.push_back(0);
  sizes_.back() += bytes;
  return {sizes_.size() - 1, sizes_.back() - bytes, bytes};
}

uint64_t Arena::bytes() const { return std::accumulate(sizes_.begin(), sizes_.end(), uint64_t{0}); }

std::shared_ptr<Arena::Buffers> Arena::make_buffers(Driver& driver) const {
  auto buffers = std::make_shared<Buffers>();
  for (const uint64_t size : sizes_) buffers->push_back(driver.allocate(size, memory_, name_));
  return buffers;
}

}  // namespace suri::gpu
