#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/placement.h"
#include "runtime/plan.h"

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

/// The memory that a plan may take of one domain: the system's memory, or a GPU's.
class Budget {
 public:
  /// Whether some of the free memory is left to other programs, as it is when suri chooses a size.
  enum class Margin { none, polite };

  /// The budget that `device` brings. The CPU's is the system's, and also pays for each GPU that
  /// has no memory of its own.
  Budget(const Devices& devices, int device, const PlanRequest& request);

  uint64_t room(Margin margin) const;
  /// The free memory, or the limit if that is less.
  uint64_t offered() const { return std::min(limit_, free_); }

  // These take what each device would use.
  Usage charge(std::span<const Usage> usages) const;
  bool holds(std::span<const Usage> usages, Margin margin) const {
    return charge(usages).total() <= room(margin);
  }
  /// "needs 9 GiB (weights ...), but DEVICE has 8 GiB free".
  std::string describe_shortage(std::span<const Usage> usages) const;

 private:
  std::string name_;
  /// The devices whose bytes it pays for.
  std::vector<int> members_;
  const char* limit_flag_ = "";
  uint64_t free_ = 0;
  uint64_t limit_ = 0;
  /// For what no plan counts.
  uint64_t reserve_ = 0;
  uint64_t margin_ = 0;
};

}  // namespace suri
