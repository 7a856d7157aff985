#pragma once

// What a back end's kernels hand to its driver.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <type_traits>
#include <vector>

namespace suri::gpu {

/// Some bytes of a buffer.
struct Range {
  /// Whatever the driver knows the buffer by.
  void* buffer = nullptr;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  /// Where the host finds these bytes, if they are in `Memory::host`.
  std::byte* data = nullptr;

  Range part(uint64_t from, uint64_t size) const {
    return {buffer, offset + from, size, data == nullptr ? nullptr : data + from};
  }
  bool overlaps(const Range& other) const {
    return buffer == other.buffer && offset < other.offset + other.bytes &&
           other.offset < offset + bytes;
  }
};

/// 32 bits of a kernel's parameters.
struct Word {
  Word(float value) : bits(std::bit_cast<uint32_t>(value)) {}
  template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T> Word(T value)
      : bits(static_cast<uint32_t>(value)) {}

  uint32_t bits;
};

using Words = std::vector<Word>;

/// The constants that a kernel is compiled with, by name.
using Settings = std::map<std::string_view, int>;

struct Kernel {
  std::string_view name;
  Settings settings;

  auto operator<=>(const Kernel&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// One kernel over one grid of workgroups.
struct Launch {
  Kernel kernel;
  /// For a driver that binds buffers, from number 0 on: first these, and then those.
  std::vector<Range> reads;
  std::vector<Range> writes;
  Words parameters;
  std::array<int, 3> grid = {1, 1, 1};
  /// An upper bound on the multiply-adds of one workgroup, for a driver with a watchdog.
  double group_work = 1000;
  /// Of a workgroup, for a driver that does not find them in the kernel.
  int threads = 0;
  int shared_bytes = 0;
};

using Launches = std::vector<Launch>;

}  // namespace suri::gpu
