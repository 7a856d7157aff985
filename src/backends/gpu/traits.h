#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "program/program.h"

namespace suri::gpu {

/// What the shared code must know of a back end's kernels and its device.
struct Traits {
  /// Beyond these sizes there is no kernel, and the operation goes to another device.
  int largest_head = 0;
  int most_experts = 0;
  int largest_scan_key = std::numeric_limits<int>::max();

  /// Weights, pages and values that are larger than a buffer are divided, and the kernels must then
  /// expect several of each: see `Weights::Piece`, `KvCache::Shard` and `Workspace`.
  uint64_t buffer_bytes = std::numeric_limits<uint64_t>::max();
  int most_slab_rows = std::numeric_limits<int>::max();
  /// The buffers that one KV head may be spread over.
  int most_banks = 1;

  /// The most rows of one sequence that attention takes together.
  int run_rows = 0;
  /// The size of one head's part of a KV page.
  uint64_t (*head_bytes)(const State& state) = nullptr;
  /// The size of `rows` rows of input, in the largest form that a product with `weight` takes.
  uint64_t (*prepared_bytes)(const Weight& weight, int rows) = nullptr;
  /// What attention over `rows` rows needs besides its values. Null for nothing.
  uint64_t (*attention_bytes)(const Program& program, const Attention& op, int rows) = nullptr;

  /// A segment that has met more shapes of batch than this forgets the one that it ran longest ago.
  size_t most_recordings = 0;
  /// See `Backend::row_cost`.
  double row_cost = 0;
};

}  // namespace suri::gpu
