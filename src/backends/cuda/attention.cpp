// Storing keys and values, and dividing attention between blocks.

#include <algorithm>

#include "backends/cuda/encoder.h"

namespace suri::cuda {
namespace {

constexpr int kDeterministicSpan = 256;
/// One block merges them all, so more would take longer than they save.
constexpr int kMostSpans = 64;
/// Warps without units still help to load.
constexpr int kFewestWarps = 4;

Settings cache_settings(const State& state) {
  return {{"head_size", state.key_size},
          {"byte_keys", state.key_type == WeightType::Q8_0},
          {"byte_values", state.value_type == WeightType::Q8_0}};
}

RopeParameters queries_and_cache(const Step& step, ValueId queries, StateId state) {
  return {.table = step.plan.table(),
          .queries = step.value(queries),
          .query_heads = step.width(queries) / step.program.states[state].key_size,
          .cache = step.plan.cache[state]};
}

RopeParameters rope_parameters(const Step& step, const RopeStore& op) {
  const Weights& weights = step.plan.weights;
  RopeParameters p = queries_and_cache(step, op.queries, op.state);
  p.keys = step.value(op.keys);
  p.values = step.value(op.values);
  p.out = step.value(op.out);
  if (op.query_norm) p.query_norm = weights.copy_of(*op.query_norm);
  if (op.key_norm) p.key_norm = weights.copy_of(*op.key_norm);
  if (op.rotation) {
    const Rotation& rotation = step.program.rotations[*op.rotation];
    p.frequencies = weights.copy_of(rotation.frequencies);
    p.long_frequencies = weights.copy_of(rotation.frequencies_for(true));
    p.pairs = static_cast<int>(rotation.frequencies.size());
    p.adjacent = rotation.pairing == Rotation::Pairing::adjacent;
    p.scale = rotation.scale;
  }
  return p;
}

int attention_shared_bytes(int head_size, int units) {
  return (2 * attention_tile_slots(head_size) + units) * attention_row_bytes(head_size);
}

/// The blocks between which each block's positions are divided, if there are too few to fill the
/// device.
int count_splits(const Step& step, const Attention& op, int blocks, int block_units) {
  const Target& target = step.target;
  const int head_size = step.program.states[op.state].key_size;
  const int positions = step.shape.positions;
  const int reach = op.window > 0
                        ? std::min(positions - step.shape.run_rows, op.window) + step.shape.run_rows
                        : positions;
  // More blocks than can run at once would leave a last, thin wave.
  const int places = std::min(
      kMostSplitBlocks, target.chip.shared_bytes / attention_shared_bytes(head_size, block_units));
  const int wanted = places * target.chip.multiprocessors / blocks;
  const auto room =
      static_cast<int>(meeting_bytes(target.chip) /
                       (sizeof(float) * attention_part_floats(head_size)) / block_units / blocks);
  if (!target.deterministic) {
    return std::max(
        1, std::min({wanted, room, kMostSpans, ceil_div(reach, attention_tile_slots(head_size))}));
  }
  // Every span needs a block, and a window may start anywhere in its first.
  const int spans =
      std::min(ceil_div(positions, kDeterministicSpan), ceil_div(reach, kDeterministicSpan) + 1);
  return wanted > 1 && spans <= room ? spans : 1;
}

}  // namespace

void encode(const Step& step, const RopeStore& op) {
  const RopeParameters p = rope_parameters(step, op);
  const std::array grid{step.rows(RowSet::tokens),
                        ceil_div(p.cache.heads + p.query_heads, kRopeWarps), 1};
  step.launches.emplace_back(Kernel{"rope_store", cache_settings(step.program.states[op.state])}, p,
                             grid, kRopeWarps * kWarp, 0);
}

void encode(const Step& step, const Attention& op, const RopeStore* store) {
  const State& state = step.program.states[op.state];
  const int run_units =
      step.shape.run_rows * (step.width(op.queries) / state.key_size / state.heads);
  int block_units = std::min(round_up(run_units, kWarpUnits), kMostAttentionWarps * kWarpUnits);
  while (attention_shared_bytes(state.key_size, block_units) > step.target.chip.shared_bytes) {
    block_units -= kWarpUnits;
  }
  const int run_blocks = ceil_div(run_units, block_units);

  // A block can do the store only if no other block reads what it writes.
  const bool stores = store != nullptr && step.shape.run_rows == 1 && run_blocks == 1;
  if (store != nullptr && !stores) encode(step, *store);
  Settings settings = cache_settings(state);
  settings.insert(
      {{"stores", stores}, {"soft_caps", op.soft_cap > 0}, whole_quads({state.key_size})});

  const int blocks = step.shape.runs * run_blocks;
  step.launches.emplace_back(
      Kernel{"attention", std::move(settings)},
      AttentionParameters{
          stores ? rope_parameters(step, *store) : queries_and_cache(step, op.queries, op.state),
          op.scale, op.soft_cap, op.causal, op.window, block_units, run_blocks,
          step.target.deterministic ? kDeterministicSpan : 0, step.target.meeting,
          step.value(op.out)},
      std::array{blocks, state.heads, count_splits(step, op, blocks * state.heads, block_units)},
      std::max(kFewestWarps, block_units / kWarpUnits) * kWarp,
      attention_shared_bytes(state.key_size, block_units));
}

}  // namespace suri::cuda
