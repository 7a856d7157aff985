#include "backends/vulkan/arena.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/numbers.h"

namespace suri::vulkan {

uint64_t Arena::padded(uint64_t bytes) {
  return round_up(std::max<uint64_t>(bytes, 1), kRangeAlignment);
}

Arena::Slot Arena::plan(uint64_t bytes, std::string_view what) {
  bytes = padded(bytes);
  if (bytes > largest_) {
    fail("{} would take {}, but a buffer on this Vulkan device holds at most {}", what,
         format_bytes(bytes), format_bytes(largest_));
  }
  if (sizes_.empty() || sizes_.back() + bytes > largest_) sizes_.push_back(0);
  sizes_.back() += bytes;
  return {sizes_.size() - 1, sizes_.back() - bytes, bytes};
}

uint64_t Arena::bytes() const { return std::accumulate(sizes_.begin(), sizes_.end(), uint64_t{0}); }

std::shared_ptr<Arena::Buffers> Arena::make_buffers(Device& device) const {
  auto buffers = std::make_shared<Buffers>();
  for (const uint64_t size : sizes_) buffers->emplace_back(device, size, Buffer::Place::device);
  return buffers;
}

}  // namespace suri::vulkan
