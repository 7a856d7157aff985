// Storing keys and values, and dividing attention between blocks.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/encoder.h"

namespace suri::cuda {
namespace {

constexpr int kDeterministicSpan = 256;
/// One block merges them all, so more would take longer than they save.
constexpr int kMostSpans = 64;
/// Warps without units still help to load.
constexpr int kFewestWarps = 4;
/// Of `rope_store`, for each multiprocessor.
constexpr int kRopeBlocks = 4;

/// `store` is null for a kernel that stores nothing.
Settings cache_settings(const State& state, const RopeStore* store, const RopeParameters& rope) {
  return {{"key_size", state.key_size},
          {"value_size", state.value_size},
          {"key_type", static_cast<int>(state.key_type)},
          {"value_type", static_cast<int>(state.value_type)},
          {"norms_values", store != nullptr && store->value_norm.has_value()},
          {"grows_queries", store != nullptr && store->growth != 0},
          {"has_axes", rope.axes != nullptr}};
}

void set_rotation(const Task& task, RotationId id, RopeParameters& p) {
  const Rotation& rotation = task.program.rotations[id];
  p.pairs = static_cast<int>(rotation.frequencies.size());
  if (const std::optional<gpu::Range> lists = task.weights.copy_of(task.weights.pair_lists(id))) {
    const auto list = [&](int index) {
      return pointer_to<float>(lists->part(sizeof(float) * p.pairs * index, 0));
    };
    p.frequencies = list(0);
    p.long_frequencies = list(1);
    if (!rotation.axes.empty()) p.axes = list(2);
  }
  p.adjacent = rotation.pairing == Rotation::Pairing::adjacent;
  p.scale = rotation.scale;
  p.lag = rotation.lag;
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
  if (op.value_norm) p.value_norm = task.copy_of(*op.value_norm);
  p.growth = op.growth;
  p.growth_period = op.growth_period;
  if (op.rotation) set_rotation(task, *op.rotation, p);
  return p;
}

void add_rope_store(const Task& task, Settings settings, const RopeParameters& p) {
  // A warp works out a row's angles once, so it takes several heads if there are rows enough.
  const int blocks =
      std::min(ceil_div(p.cache.heads + p.query_heads, kRopeWarps),
               ceil_div(kRopeBlocks * task.target.chip.multiprocessors, task.rows()));
  task.add({"rope_store", std::move(settings)}, p, {task.rows(), blocks, 1}, kRopeWarps * kWarp, 0);
}

/// The kernel for a step's attention, and the sizes of its blocks.
struct AttentionBlock {
  std::string_view kernel = "attention";
  int units = kWarpUnits;
  /// In a tile.
  int slots = 0;
  int warps = 0;
  int shared_bytes = 0;
  /// The positions that a block takes at once.
  int stride = 0;
  /// How many of them a multiprocessor should have.
  int places = 0;
  /// Up to this many positions take one block less time than merging several blocks' parts does.
  int most_unsplit = 0;
};

int largest_head(const State& state) { return std::max(state.key_size, state.value_size); }

/// It takes as many of a run's units as it has room for.
AttentionBlock block_for_runs(const Chip& chip, const State& state, int run_units) {
  const int unit_warps = is_wide(state.value_size) ? 2 : 1;  // that share 16 units
  int slots = most_tile_slots(largest_head(state));
  int units = kMostAttentionWarps / unit_warps * kWarpUnits;
  const auto bytes = [&] {
    return (slots + units) * attention_row_bytes(state.key_size) +
           slots * attention_row_bytes(state.value_size);
  };
  // The tile fixes the order of the sums, so it must not depend on the run.
  if (is_wide(largest_head(state)) && bytes() > chip.shared_bytes) slots /= 2;
  units = std::min(units, round_up(run_units, kWarpUnits));
  while (bytes() > chip.shared_bytes) units -= kWarpUnits;
  const int warps = std::max(kFewestWarps, units / kWarpUnits * unit_warps);
  // The largest block may have all of a multiprocessor's registers.
  const int places = std::min(kMostAttentionWarps / warps, chip.shared_bytes / bytes());
  return {.units = units,
          .slots = slots,
          .warps = warps,
          .shared_bytes = bytes(),
          .stride = slots,
          .places = std::min(kMostSplitBlocks, places)};
}

/// There are `blocks` before any positions are split.
AttentionBlock block_for_decoding(const Chip& chip, const State& state, int blocks) {
  int warps = most_decoding_warps(largest_head(state));
  const auto bytes = [&] {
    return kWarpUnits * attention_row_bytes(state.key_size) +
           warps * decoding_warp_bytes(state.key_size, state.value_size);
  };
  if (blocks > chip.multiprocessors) warps = kFewestWarps;
  while (bytes() > chip.shared_bytes) warps /= 2;
  return {.kernel = largest_head(state) > kLargestSmallHead ? "decoding_attention_large"
                                                            : "decoding_attention",
          .slots = kDecodingSlots,
          .warps = warps,
          .shared_bytes = bytes(),
          .stride = warps * kDecodingSlots,
          .places = 1,
          .most_unsplit = 2 * warps * kDecodingSlots};
}

/// The blocks between which each block's positions are divided, if there are too few to fill the
/// device.
int count_splits(const Task& task, const Attention& op, int blocks, const AttentionBlock& block) {
  const Target& target = task.target;
  const State& state = task.program.states[op.state];
  const int listed =
      op.blocks ? (task.width(*op.blocks) + 1) * op.block_size - 1 : task.shape.positions;
  const int positions = std::min(task.shape.positions, listed);
  const int seen = op.window > 0 ? std::min(op.window, positions) * (op.causal ? 1 : 2) : positions;
  const int reach =
      task.shape.reach_with_spans(op, std::min(positions, seen + task.shape.run_rows));
  // More blocks than can run at once would leave a last, thin wave.
  const int wanted = block.places * target.chip.multiprocessors / blocks;
  const uint64_t part_bytes = sizeof(float) * attention_part_floats(state.value_size) * block.units;
  const auto room = static_cast<int>(meeting_bytes(target.chip) / part_bytes / blocks);
  if (!target.deterministic) {
    if (reach <= block.most_unsplit) return 1;
    int most = kMostSpans;
    if (is_wide(largest_head(state))) {
      // Their parts are large. At the root of this ratio, the block that merges would read as much
      // as a span has. It reads from the cache, which allows for twice as many.
      const uint64_t ratio = pages_for(reach) * head_bytes(state) / part_bytes;
      most = std::min(most, static_cast<int>(2 * std::sqrt(static_cast<double>(ratio))));
    }
    return std::max(1, std::min({wanted, room, most, ceil_div(reach, block.stride)}));
  }
  // Every span needs a block, and a window may start anywhere in its first.
  const int spans =
      std::min(ceil_div(positions, kDeterministicSpan), ceil_div(reach, kDeterministicSpan) + 1);
  return wanted > 1 && spans <= room ? spans : 1;
}

}  // namespace

uint64_t head_bytes(const State& state) {
  return uint64_t{kPageTokens} * (slot_bytes(state.key_size, state.key_type) +
                                  slot_bytes(state.value_size, state.value_type));
}

void encode(const Task& task, const RopeStore& op) {
  const RopeParameters p = rope_parameters(task, op);
  add_rope_store(task, cache_settings(task.program.states[op.state], &op, p), p);
}

void encode(const Task& task, const Rotate& op) {
  RopeParameters p{.table = task.table(),
                   .queries = task.value(op.queries),
                   .query_heads = task.width(op.queries) / op.head_size,
                   .out = task.value(op.out)};
  if (op.norm) p.query_norm = task.copy_of(*op.norm);
  set_rotation(task, op.rotation, p);
  add_rope_store(task, cache_settings({.key_size = op.head_size}, nullptr, p), p);
}

void encode(const Task& task, const Attention& op) {
  const State& state = task.program.states[op.state];
  const int heads = task.width(op.queries) / state.key_size;
  const int block_count = op.blocks ? task.width(*op.blocks) : 0;
  const bool by_row = op.blocks && task.shape.positions > block_count * op.block_size;
  const int run_units = (by_row ? 1 : task.shape.run_rows) * (heads / state.heads);
  const bool decodes = task.shape.run_rows == 1 && run_units <= kWarpUnits && !op.blocks &&
                       !is_wide(largest_head(state)) && !task.target.deterministic;
  const AttentionBlock block =
      decodes ? block_for_decoding(task.target.chip, state, task.shape.runs * state.heads)
              : block_for_runs(task.target.chip, state, run_units);
  const int run_blocks = ceil_div(run_units, block.units);

  // A block can do the store only if no other block reads what it writes.
  const RopeStore* store = task.store;
  const bool stores = store != nullptr && run_blocks == 1;
  if (store != nullptr && !stores) encode(task, *store);
  const RopeParameters rope =
      stores ? rope_parameters(task, *store) : queries_and_cache(task, op.queries, op.state);
  Settings settings = cache_settings(state, stores ? store : nullptr, rope);
  settings.insert({{"stores", stores},
                   {"soft_caps", op.soft_cap > 0},
                   {"has_blocks", op.blocks.has_value()},
                   {"row_spans", static_cast<int>(op.spans)},
                   {"has_sinks", !op.sinks.empty()},
                   {"has_distance_bias", !op.distance_bias.empty()},
                   {"tile_shift", std::countr_zero(static_cast<unsigned>(block.slots))},
                   whole_quads({state.key_size, state.value_size})});

  const int blocks = (by_row ? task.rows() : task.shape.runs) * run_blocks;
  task.add({block.kernel, std::move(settings)},
           AttentionParameters{rope, op.scale, op.soft_cap, op.causal, op.window,
                               task.copy_of(op.sinks), task.copy_of(op.distance_bias),
                               static_cast<int>(op.distance_bias.size()) / heads / 2, block.units,
                               run_blocks, task.target.deterministic ? kDeterministicSpan : 0,
                               task.target.meeting, task.value(op.out), task.value(op.blocks),
                               block_count, op.block_size, by_row},
           {blocks, state.heads, count_splits(task, op, blocks * state.heads, block)},
           block.warps * kWarp, block.shared_bytes);
}

}  // namespace suri::cuda
