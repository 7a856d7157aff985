#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace suri {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const ByteRange&) const = default;
};

/// A prompt that knows which of its bytes came from users, so that they cannot forge a turn.
struct MarkedText {
  std::string text;
  /// Ascending and disjoint.
  std::vector<ByteRange> from_user;
};

}  // namespace suri
