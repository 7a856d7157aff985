#pragma once

#include <algorithm>
#include <utility>

#include "backends/gpu/arena.h"
#include "backends/gpu/traits.h"
#include "base/numbers.h"

namespace suri::gpu {

/// How `Experts` over some rows divides the scratch memory. A pair is a row and one of its experts.
/// The pairs are sorted into tiles, each of which has one expert.
struct ExpertsScratch {
  ExpertsScratch(const Traits& traits, const Program& program, const Experts& op, int rows,
                 Range scratch)
      : experts(program.weights[op.up].count),
        pairs(rows * program.values[op.experts].width),
        // Experts are unevenly loaded, so a tile has room for twice the average.
        wanted_tile_pairs(std::min(rows, ceil_div(2 * pairs, experts))) {
    const auto take = [&](uint64_t size) {
      return scratch.part(std::exchange(bytes, bytes + padded(size)), padded(size));
    };
    const Weight& gate = program.weights[op.gate.value_or(op.up)];
    const Weight& down = program.weights[op.down];
    groups = take(sizeof(int) * (first_pair() + pairs));
    prepared = take(std::max({traits.prepared_bytes(gate, rows),
                              traits.prepared_bytes(program.weights[op.up], rows),
                              traits.prepared_bytes(down, pairs)}));
    hidden = take(sizeof(float) * pairs * gate.rows);
    results = take(sizeof(float) * pairs * down.rows);
  }

  int most_tiles(int tile_pairs) const { return std::min(pairs, pairs / tile_pairs + experts); }
  int first_pair() const { return 1 + 3 * pairs; }

  int experts;
  int pairs;
  int wanted_tile_pairs;
  /// Integers: the number of tiles, three for each tile, and from `first_pair()` on the sorted
  /// pairs.
  Range groups;
  /// The input of the product that is running.
  Range prepared;
  /// A row a pair, after gate and up, and after down.
  Range hidden;
  Range results;
  uint64_t bytes = 0;
};

}  // namespace suri::gpu
