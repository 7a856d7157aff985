#pragma once

#include <cstdint>

#include "runtime/placement.h"

namespace suri {

/// Windowed layers keep this many positions more than they need at the end of a prompt, so that the
/// prompt's last turn can be edited without losing the cache.
inline constexpr int kEditableTokens = 1024;

struct PlanRequest {
  int context = 0;
  /// The context is only the model's default, and may be reduced to what fits.
  bool may_shrink = false;
  /// False if sequences are computed whole, each in one step, and leave nothing behind.
  bool causal = true;
  /// As in `LoadOptions`: any value will do.
  int cache_tokens = 0;
  int parallel = 0;
  int batch_tokens = 0;
};

/// How large a program is compiled, and what that takes on all devices together.
struct Plan {
  Capacity capacity;
  /// The most sequences in a step, and the rows that a step aims for.
  int parallel = 0;
  int batch_tokens = 0;
  /// Pages that may be committed only to remember finished sequences.
  int idle_pages = 0;
  uint64_t weight_bytes = 0;
  uint64_t workspace_bytes = 0;
  uint64_t cache_bytes = 0;
  uint64_t free_bytes = 0;
};

/// Takes no memory. If nothing fits, throws with the bytes needed, the bytes free and what to
/// change.
Plan make_plan(const Program& program, const Placement& placement, const PlanRequest& request);

}  // namespace suri
