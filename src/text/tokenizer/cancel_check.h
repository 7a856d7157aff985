#pragma once

#include <cstdint>

#include "suri/cancel.h"

namespace suri::tokenizer {

/// Lets a loop over a text's characters or words be cancelled, for the price of a counter.
class CancelCheck {
 public:
  void step() {
    if (++steps_ % kStepsBetweenChecks == 0) CancelScope::check();
  }

 private:
  static constexpr uint32_t kStepsBetweenChecks = 1 << 14;

  uint32_t steps_ = 0;
};

}  // namespace suri::tokenizer
