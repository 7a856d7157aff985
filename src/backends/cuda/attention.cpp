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

RopeParameters queries_and_cache(const Task& task, ValueId queries, StateId state) {
  const gpu::KvCache::Shard& shard = task.cache.shards(state).front();
  return {
      .table = task.table(),
      .queries = task.value(queries),
      .query_heads = task.width(queries) / task.program.states[state].key_size,
      .cache = {pointer_to(task.cache.range(shard, 0)), task.cache.table_of(state), shard.heads}};
}

RopeParameters rope_parameters(const Task& task, const RopeStore& op) {
  RopeParameters p = queries_and_cache(task, op.queries, op.state);
  p.keys = task.value(op.keys);
  p.values = task.value(op.values);
  p.out = task.value(op.out);
  if (op.query_norm) p.query_norm = task.copy_of(*op.query_norm);
  if (op.key_norm) p.key_norm = task.copy_of(*op.key_norm);
  if (op.rotation) {
    const Rotation& rotation = task.program.rotations[*op.rotation];
    p.frequencies = task.copy_of(rotation.frequencies);
    p.long_frequencies = task.copy_of(rotation.frequencies_for(true));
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
int count_splits(const Task& task, const Attention& op, int blocks, int block_units) {
  const Target& target = task.target;
  const int head_size = task.program.states[op.state].key_size;
  const int positions = task.shape.positions;
  const int reach = op.window > 0
                        ? std::min(positions - task.shape.run_rows, op.window) + task.shape.run_rows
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

uint64_t head_bytes(const State& state) {
  return uint64_t{kPageTokens} *
         (slot_bytes(state.key_size, state.key_type == WeightType::Q8_0) +
          slot_bytes(state.value_size, state.value_type == WeightType::Q8_0));
}

void encode(const Task& task, const RopeStore& op) {
  const RopeParameters p = rope_parameters(task, op);
  task.add({"rope_store", cache_settings(task.program.states[op.state])}, p,
           {task.rows(), ceil_div(p.cache.heads + p.query_heads, kRopeWarps), 1},
           kRopeWarps * kWarp, 0);
}

void encode(const Task& task, const Attention& op) {
  const State& state = task.program.states[op.state];
  const int run_units =
      task.shape.run_rows * (task.width(op.queries) / state.key_size / state.heads);
  int block_units = std::min(round_up(run_units, kWarpUnits), kMostAttentionWarps * kWarpUnits);
  while (attention_shared_bytes(state.key_size, block_units) > task.target.chip.shared_bytes) {
    block_units -= kWarpUnits;
  }
  const int run_blocks = ceil_div(run_units, block_units);

  // A block can do the store only if no other block reads what it writes.
  const RopeStore* store = task.store;
  const bool stores = store != nullptr && run_blocks == 1;
  if (store != nullptr && !stores) encode(task, *store);
  Settings settings = cache_settings(state);
  settings.insert(
      {{"stores", stores}, {"soft_caps", op.soft_cap > 0}, whole_quads({state.key_size})});

  const int blocks = task.shape.runs * run_blocks;
  task.add({"attention", std::move(settings)},
           AttentionParameters{stores ? rope_parameters(task, *store)
                                      : queries_and_cache(task, op.queries, op.state),
                               op.scale, op.soft_cap, op.causal, op.window, block_units, run_blocks,
                               task.target.deterministic ? kDeterministicSpan : 0,
                               task.target.meeting, task.value(op.out)},
           {blocks, state.heads, count_splits(task, op, blocks * state.heads, block_units)},
           std::max(kFewestWarps, block_units / kWarpUnits) * kWarp,
           attention_shared_bytes(state.key_size, block_units));
}

}  // namespace suri::cuda
