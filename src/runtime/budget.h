#pragma once

#include <cstdint>
#include <string>

#include "program/backend.h"

namespace suri {

/// What one device would take.
struct Usage {
  uint64_t weights = 0;
  uint64_t workspace = 0;
  uint64_t cache = 0;
  /// Weights that stay in the file.
  uint64_t streamed = 0;

  uint64_t total() const { return weights + workspace + cache; }
  Usage operator+(const Usage& other) const {
    return {weights + other.weights, workspace + other.workspace, cache + other.cache,
            streamed + other.streamed};
  }
};

/// The memory that a plan may take, in the system or on a GPU.
class Budget {
 public:
  /// Whether some of the free memory is left to other programs, as it is when suri chooses a size.
  enum class Margin { none, polite };

  Budget() = default;
  /// A `limit` of zero is none.
  static Budget of_system(const Backend& cpu, uint64_t limit);
  static Budget of_gpu(const Backend& gpu, uint64_t limit);

  uint64_t room(Margin margin) const;
  /// The free memory, or the limit if that is less.
  uint64_t offered() const;
  /// "needs 9 GiB (weights ...), but DEVICE has 8 GiB free".
  std::string describe_shortage(const Usage& usage) const;

 private:
  std::string device_;
  const char* limit_flag_ = "";
  uint64_t free_ = 0;
  uint64_t limit_ = 0;
  /// For what no plan counts.
  uint64_t reserve_ = 0;
  uint64_t margin_ = 0;
};

}  // namespace suri
