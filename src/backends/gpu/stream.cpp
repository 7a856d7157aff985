#include "backends/gpu/stream.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "backends/gpu/arena.h"
#include "suri/error.h"

namespace suri::gpu {

Stream::Stream(Driver& driver, uint64_t buffer_bytes)
    : driver_(driver), staging_bytes_(std::min(uint64_t{16} << 20, buffer_bytes)) {
  for (std::unique_ptr<Buffer>& buffer : staging_) {
    buffer = driver.allocate(staging_bytes_, Memory::host, "copies to the GPU");
  }
}

void Stream::upload(Range target, const std::function<void(std::byte*)>& fill) {
  assert(target.bytes <= staging_bytes_);
  const bool fits = used_ + target.bytes <= staging_bytes_;
  const Range staged = staging_[fits ? 0 : 1]->range().part(fits ? used_ : 0, target.bytes);
  fill(staged.data);
  if (!fits) {
    wait();
    std::swap(staging_[0], staging_[1]);
  }
  used_ += padded(target.bytes);
  driver_.copy(staged, target);
}

void Stream::upload(Range target, std::span<const std::byte> source) {
  for (uint64_t done = 0; done < source.size(); done += staging_bytes_) {
    const uint64_t bytes = std::min(staging_bytes_, source.size() - done);
    upload(target.part(done, bytes),
           [&](std::byte* staged) { std::memcpy(staged, &source[done], bytes); });
  }
}

void Stream::download(Range source, std::span<std::byte> target) {
  for (uint64_t done = 0; done < target.size(); done += staging_bytes_) {
    const uint64_t bytes = std::min(staging_bytes_, target.size() - done);
    download(source.part(done, bytes),
             [&](std::byte* staged) { std::memcpy(&target[done], staged, bytes); });
  }
}

void Stream::download(Range source, const std::function<void(std::byte*)>& take) {
  assert(source.bytes <= staging_bytes_);
  const Range staged = staging_[1]->range().part(0, source.bytes);
  driver_.copy(source, staged);
  wait();
  take(staged.data);
}

void Stream::wait() {
  driver_.wait();
  used_ = 0;
}

void Stream::drain() noexcept {
  try {
    wait();
  } catch (const Error&) {  // the next wait throws it again
  }
}

}  // namespace suri::gpu
