#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace suri {

/// A file of which it is cheap to read only the start, such as one that is yet to be downloaded.
struct FileStart {
  std::string name;
  /// Of the whole file.
  uint64_t size = 0;
  /// The first `count` bytes, for a count up to `size`. They last until the next call.
  std::function<std::string_view(uint64_t count)> read;
};

}  // namespace suri
