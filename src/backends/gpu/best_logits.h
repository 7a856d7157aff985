#pragma once

#include <array>

#include "program/backend.h"

namespace suri::gpu {

/// What a kernel writes, straight into the host's memory, for one row of logits.
struct BestLogits {
  int count;
  std::array<TokenLogit, size_t{2} * kBestLogits> logits;
};

}  // namespace suri::gpu
