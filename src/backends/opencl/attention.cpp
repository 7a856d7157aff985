// Rotating and storing keys and values, choosing blocks of them, and attending.

#include "backends/gpu/block_scores.h"
#include "backends/opencl/encoder.h"

namespace suri::opencl {
namespace {

using Shard = gpu::KvCache::Shard;

/// As in attention.cl, with a bound on the local memory that it takes besides the queries.
constexpr int kUnits = 8;
constexpr int kFixedLocalBytes = 3072;

int stored_bits(WeightType type) {
  return type == WeightType::Q8_0 ? 8 : type == WeightType::Q4_0 ? 4 : 16;
}

/// Of one head's keys, or its values, in a page.
int stored_bytes(int size, WeightType type) {
  const int bits = stored_bits(type);
  const int steps = bits < 16 ? ceil_div(size, State::kBlockValues) : 0;
  return kPageTokens * (round_up(size, 4) * bits / 8 + 2 * steps);
}

/// A few rows are spread over the device by cutting their positions into up to 16 parts.
int most_part_rows(int rows) { return std::max(rows, std::min(16 * rows, 128)); }

/// The start of a launch that takes the banks and the `Cache` of cache.cl.
gpu::Launch on_shard(const Task& task, std::string_view kernel, const State& state, int page_table,
                     const Shard& shard, Range out) {
  gpu::Launch launch{.kernel = {kernel}, .writes = {out}};
  const size_t banks = shard.banks.size();
  if (banks > 1) launch.kernel.settings.emplace("SEVERAL_BANKS", 1);
  for (size_t bank = 0; bank < (banks > 1 ? kMostBanks : 1); ++bank) {
    launch.writes.push_back(bank < banks ? task.cache.range(shard, bank) : Range());
  }
  const auto stored = [](int size, WeightType type) {
    return Words{size, stored_bits(type), type == WeightType::BF16};
  };
  launch.parameters =
      joined({stored(state.key_size, state.key_type),
              stored(state.value_size, state.value_type),
              {stored_bytes(state.key_size, state.key_type), head_bytes(state), page_table,
               state.heads, shard.first_head, shard.heads, shard.bank_pages}});
  return launch;
}

/// What `rope_store` does to the heads of a row.
struct Rope {
  ValueId queries = 0;
  ValueId out = 0;
  std::optional<RotationId> rotation;
  const Normalizer* query_norm = nullptr;
  /// Null if only the queries are wanted.
  const RopeStore* store = nullptr;
};

const Normalizer* or_null(const std::optional<Normalizer>& norm) { return norm ? &*norm : nullptr; }

/// The first shard's launch takes all the queries.
void add_rope(const Task& task, const Rope& rope, const State& state, const Shard& shard) {
  const RopeStore no_store;
  const RopeStore& store = rope.store != nullptr ? *rope.store : no_store;
  const Rotation no_rotation;
  const Rotation& rotation = rope.rotation ? task.program.rotations[*rope.rotation] : no_rotation;
  const int query_heads = shard.first_head == 0 ? task.width(rope.queries) / state.key_size : 0;
  gpu::Launch launch =
      on_shard(task, "rope_store", state, shard.heads > 0 ? task.cache.table_of(store.state) : 0,
               shard, task.value(rope.out));
  launch.reads = {task.value(rope.queries), shard.heads > 0 ? task.value(store.keys) : Range(),
                  shard.heads > 0 ? task.value(store.values) : Range(), task.weights.constants()};
  launch.parameters = joined(
      {launch.parameters,
       task.words_of(rope.query_norm),
       task.words_of(or_null(store.key_norm)),
       task.words_of(or_null(store.value_norm)),
       {query_heads, rope.rotation ? task.start_of(task.weights.pair_lists(*rope.rotation)) : 0,
        rotation.frequencies.size(), rotation.pairing == Rotation::Pairing::adjacent,
        !rotation.axes.empty(), rotation.lag, rotation.scale, store.growth, store.growth_period}});
  launch.grid = {query_heads + shard.heads, task.rows(), 1};
  launch.shared_bytes = 4 * round_up(std::max(state.key_size, state.value_size), 4);
  task.add(std::move(launch));
}

}  // namespace

int largest_head(int local_bytes) { return (local_bytes - kFixedLocalBytes) / (16 * kUnits) * 4; }

uint64_t head_bytes(const State& state) {
  return stored_bytes(state.key_size, state.key_type) +
         stored_bytes(state.value_size, state.value_type);
}

uint64_t attention_bytes(const Program& program, const Attention& op, int rows) {
  const State& state = program.states[op.state];
  return sizeof(float) * most_part_rows(rows) *
         (program.values[op.queries].width / state.key_size) * (round_up(state.value_size, 4) + 4);
}

void encode(const Task& task, const RopeStore& op) {
  for (const Shard& shard : task.cache.shards(op.state)) {
    add_rope(task, {op.queries, op.out, op.rotation, or_null(op.query_norm), &op},
             task.program.states[op.state], shard);
  }
}

void encode(const Task& task, const Rotate& op) {
  add_rope(task, {op.queries, op.out, op.rotation, or_null(op.norm)}, {.key_size = op.head_size},
           {});
}

void encode(const Task& task, const Attention& op) {
  const State& state = task.program.states[op.state];
  const gpu::StepShape& shape = task.shape;
  const int rows = task.rows();
  const int chosen = op.blocks ? task.width(*op.blocks) : 0;
  const bool has_blocks = op.blocks && shape.positions > chosen * op.block_size;
  const int query_heads = task.width(op.queries) / state.key_size;
  const int runs = has_blocks ? rows : std::min(shape.runs, rows);
  const int run_groups =
      ceil_div((has_blocks ? 1 : shape.run_rows) * (query_heads / state.heads), kUnits);
  int reach = has_blocks ? (chosen + 1) * op.block_size : shape.positions;
  if (op.window > 0 && op.window < reach) {
    reach = std::min(reach, (op.causal ? 1 : 2) * op.window + shape.run_rows);
  }
  reach = shape.reach_with_spans(op, reach);
  const int parts =
      task.deterministic ? 1 : std::min(most_part_rows(rows) / rows, pages_for(reach));
  for (const Shard& shard : task.cache.shards(op.state)) {
    gpu::Launch launch = on_shard(task, "attention", state, task.cache.table_of(op.state), shard,
                                  task.workspace.scratch());
    launch.reads = {task.value(op.queries), has_blocks ? task.value(op.blocks) : Range(),
                    task.copy_of(op.distance_bias)};
    launch.parameters = joined(
        {launch.parameters,
         {query_heads, run_groups, parts, rows, op.causal, op.window, op.spans,
          op.distance_bias.size() / query_heads, chosen, op.block_size, op.scale, op.soft_cap}});
    launch.grid = {shard.heads, runs * run_groups, parts};
    launch.group_work = 1.0 * kUnits * reach / parts * (state.key_size + state.value_size);
    launch.shared_bytes = 4 * kUnits * round_up(state.key_size, 4);
    task.add(std::move(launch));
  }
  task.add_by_channel("merge_attention", {task.workspace.scratch(), task.copy_of(op.sinks)}, op.out,
                      {state.value_size, parts, rows});
}

void encode(const Task& task, const ChooseBlocks& op) {
  const State& state = task.program.states[op.state];
  const Range keys = task.cache.range(task.cache.shards(op.state).front(), 0);
  const Range scores = task.workspace.scratch();
  const gpu::BlockScores pass(state, task.shape, task.rows(), scores.bytes);
  const int chosen = task.width(op.out);
  const auto parameters = [&](int first_row) {
    return Words{task.cache.table_of(op.state),
                 state.key_size,
                 state.block_size,
                 task.width(op.queries) / state.key_size,
                 first_row,
                 pass.blocks,
                 chosen};
  };
  task.add({{"store_block_keys"},
            {task.value(op.keys)},
            {keys},
            parameters(0),
            {task.groups_for(state.key_size), task.rows(), 1}});
  for (int first = 0; first < task.rows(); first += pass.rows) {
    const int rows = std::min(pass.rows, task.rows() - first);
    if (pass.blocks > chosen) {
      task.add({{"score_blocks"},
                {task.value(op.queries), keys},
                {scores},
                parameters(first),
                {task.groups_for(pass.blocks), rows, 1},
                1.0 * task.threads * task.width(op.queries)});
    }
    task.add({{"choose_blocks"},
              {scores},
              {task.value(op.out)},
              parameters(first),
              {1, rows, 1},
              32.0 * pass.blocks});
  }
}

}  // namespace suri::opencl
