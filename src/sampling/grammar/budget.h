#pragma once

#include <cstddef>

#include "base/error.h"
#include "suri/cancel.h"

namespace suri::grammar {

/// Whether adding `work` has taken `total` past another few thousand units, so that it is time to
/// ask whether the work is still wanted.
constexpr bool passes_a_checkpoint(size_t total, size_t work) {
  constexpr size_t kWorkBetweenCheckpoints = 1 << 14;
  return total % kWorkBetweenCheckpoints < work;
}

/// The work of translating all of one request's schemas.
class Budget {
 public:
  /// About a second. It is enough for several hundred tools with formats and bounds.
  static constexpr size_t kMaxWork = 16'000'000;

  /// Throws `Error` once it is used up, and `Cancelled` once the request is.
  void spend(size_t work) {
    spent_ += work;
    if (spent_ > kMaxWork) {
      fail("it is too complex: translating the request's schemas takes over {} steps", kMaxWork);
    }
    if (passes_a_checkpoint(spent_, work)) CancelScope::check();
  }

 private:
  size_t spent_ = 0;
};

}  // namespace suri::grammar
