// Rotating, storing keys and values, and dividing attention between workgroups.

#include <utility>

#include "backends/vulkan/encoder.h"

namespace suri::vulkan {
namespace {

using Shard = gpu::KvCache::Shard;

// A workgroup takes one span of positions. Short ones spread a few rows over the device; the bound
// on long ones keeps a workgroup brief whatever the context.
constexpr int kShortestSpan = 128;
constexpr int kLongestSpan = 1024;
constexpr int kDeterministicSpan = 256;
constexpr int kDeterministicUnits = 8;
constexpr int kMostUnits = 32;
constexpr int kMostThreads = 128;
/// The query heads that a workgroup of rope_store.comp or rotate.comp takes.
constexpr int kMostStoreQueries = 8;
/// Workgroups that keep the largest devices busy.
constexpr int kWantedGroups = 512;

/// One row of a part, as merge_attention.comp reads it.
uint64_t part_row_bytes(const Program& program, const Attention& op) {
  const State& state = program.states[op.state];
  return sizeof(float) * (program.values[op.queries].width / state.key_size) *
         (state.value_size + 2);
}

/// The rows of parts that one pass may write: a whole slab's, or many spans of a few rows.
int most_part_rows(int slab_rows) { return std::max(slab_rows, std::min(16 * slab_rows, 128)); }

int quad_lanes(const State& state) { return power_of_two_above(ceil_div(state.value_size, 4)); }

/// Upper bounds on the shared memory of attention.comp, and on what doing the store adds to it.
int attention_shared_bytes(const State& state, int units) {
  return units * (4 * round_up(state.key_size, 4) + 300) + 12 * kMostThreads;
}
int store_shared_bytes(const State& state, int units) {
  const int channels = round_up(state.key_size, 128) + round_up(state.value_size, 128);
  return 4 * state.key_size + 13 * channels / 2 + 72 * (units + 2) + 16;
}

/// The units that a workgroup takes: those of the longest run, if shared memory and registers
/// allow.
int choose_units(const Task& task, const Attention& op, int run_units) {
  const State& state = task.program.states[op.state];
  const int chosen_bytes = op.blocks ? 8 * kPageTokens : 0;
  int units = task.deterministic ? kDeterministicUnits : std::max(2, power_of_two_above(run_units));
  units = std::min(units, kMostUnits);
  // Idle units then cost little, and each size is another kernel to compile.
  if (task.device.tuning.saves_loads) units = units <= kTeamThreads ? kTeamThreads : kMostUnits;
  while (units * quad_lanes(state) > 1024 ||
         attention_shared_bytes(state, units) + chosen_bytes > task.device.limits.shared_bytes) {
    units /= 2;
  }
  return units;
}

/// How attention.comp divides its units between threads.
Settings share_out(const Tuning& tuning, const State& state, int units) {
  const int quads = quad_lanes(state);
  const auto settings = [&](int threads, int for_slots, int for_quads, int ahead) {
    return Settings{{"units", units},
                    {"threads", threads},
                    {"slot_lanes", for_slots},
                    {"quad_lanes", for_quads},
                    {"ahead", ahead}};
  };
  if (!tuning.saves_loads) {
    // Few units have little to do while they wait for the memory, and registers to spare.
    const int ahead = units <= kDeterministicUnits && quads <= kMostThreads ? 16 : 4;
    return settings(kMostThreads, kPageTokens, std::min(quads, kMostThreads), ahead);
  }
  // Each thread has up to 128 scores and then 128 sums, so that what it loads is much used.
  const int threads = std::max(kTeamThreads, units * std::max(kPageTokens, 4 * quads) / 128);
  return settings(threads, kTeamThreads, std::clamp(quads / 4, kTeamThreads, threads), 1);
}

/// For the kernels that take a few heads a workgroup.
int threads_for(int head_size) { return head_size > 64 ? 64 : 32; }

/// What rope.glsl does to a row.
struct Rope {
  /// Of the queries, the key and the value. Each may be null.
  std::array<const Normalizer*, 3> norms{};
  std::optional<RotationId> rotation;
  float growth = 0;
  int growth_period = 1;
};

const Normalizer* or_null(const std::optional<Normalizer>& norm) { return norm ? &*norm : nullptr; }

/// Adds the settings of rope.glsl, and `ROPE_PARAMETERS`.
void add_rope(const Task& task, const Rope& rope, gpu::Launch& launch) {
  const Normalizer no_norm;
  int normed = 0;
  int centred = 0;
  for (size_t i = 0; i < rope.norms.size(); ++i) {
    const Normalizer& norm = rope.norms[i] != nullptr ? *rope.norms[i] : no_norm;
    if (rope.norms[i] != nullptr) normed |= 1 << i;
    if (norm.kind == Normalizer::Kind::layer) centred |= 1 << i;
    launch.parameters = joined(launch.parameters,
                               {task.start_of(norm.gain), task.start_of(norm.bias), norm.epsilon});
  }
  const Rotation none;
  const Rotation& rotation = rope.rotation ? task.program.rotations[*rope.rotation] : none;
  launch.kernel.settings.insert({{"normed", normed},
                                 {"centred", centred},
                                 {"lag", rotation.lag},
                                 {"has_axes", !rotation.axes.empty()},
                                 {"adjacent", rotation.pairing == Rotation::Pairing::adjacent}});
  launch.parameters =
      joined(launch.parameters,
             {rope.rotation ? task.start_of(task.weights.pair_lists(*rope.rotation)) : kAbsent,
              rotation.frequencies.size(), rotation.scale, rope.growth, rope.growth_period});
}

/// The start of a launch of a shader that includes cache.glsl, on one shard. With a `store` it
/// includes store.glsl too, and writes the cache.
gpu::Launch on_shard(const Task& task, const Kernel& kernel, StateId id, const Shard& shard,
                     ValueId queries, const RopeStore* store, Range output) {
  const State& state = task.program.states[id];
  gpu::Launch launch{
      {kernel.name, joined(kernel.settings, {{"key_size", state.key_size},
                                             {"value_size", state.value_size},
                                             {"key_type", static_cast<int>(state.key_type)},
                                             {"value_type", static_cast<int>(state.value_type)},
                                             {"banks", static_cast<int>(shard.banks.size())}})},
      {task.table(), task.value(queries), task.weights.constants()},
      {output},
      {task.cache.table_of(id), task.width(queries) / state.key_size, state.heads, shard.first_head,
       shard.heads, shard.bank_pages}};
  for (size_t bank = 0; bank < kMostBanks; ++bank) {
    (store != nullptr ? launch.writes : launch.reads)
        .push_back(task.cache.range(shard, bank < shard.banks.size() ? bank : 0));
  }
  if (store == nullptr) return launch;

  launch.reads = joined(launch.reads, {task.value(store->keys), task.value(store->values)});
  add_rope(task,
           {{or_null(store->query_norm), or_null(store->key_norm), or_null(store->value_norm)},
            store->rotation,
            store->growth,
            store->growth_period},
           launch);
  return launch;
}

}  // namespace

uint64_t head_bytes(const State& state) {
  const auto cells = [](int size, WeightType type) {
    if (type == WeightType::F16 || type == WeightType::BF16) return ceil_div(size, 4);
    return ceil_div(size, type == WeightType::Q8_0 ? 8 : 16) +
           ceil_div(size, 4 * State::kBlockValues);
  };
  return uint64_t{8} * kPageTokens *
         (cells(state.key_size, state.key_type) + cells(state.value_size, state.value_type));
}

uint64_t attention_bytes(const Program& program, const Attention& op, int slab_rows) {
  const uint64_t row_bytes = part_row_bytes(program, op);
  return gpu::padded(slab_rows * row_bytes) + most_part_rows(slab_rows) * row_bytes;
}

void encode(const Task& task, const RopeStore& op) {
  const State& state = task.program.states[op.state];
  const int group = task.width(op.queries) / state.key_size / state.heads;
  const int queries = std::min(group, kMostStoreQueries);
  const Kernel kernel{"rope_store",
                      {{"threads", threads_for(state.key_size)}, {"queries", queries}}};
  for (const Shard& shard : task.cache.shards(op.state)) {
    gpu::Launch launch =
        on_shard(task, kernel, op.state, shard, op.queries, &op, task.value(op.out));
    launch.grid = {shard.heads * ceil_div(group, queries), task.rows(), 1};
    task.add(std::move(launch));
  }
}

void encode(const Task& task, const Rotate& op) {
  const int heads = task.width(op.queries) / op.head_size;
  const int queries = std::min(heads, kMostStoreQueries);
  gpu::Launch launch{
      {"rotate",
       {{"key_size", op.head_size}, {"threads", threads_for(op.head_size)}, {"queries", queries}}},
      {task.table(), task.value(op.queries), task.weights.constants()},
      {task.value(op.out)},
      {heads},
      {ceil_div(heads, queries), task.rows(), 1}};
  add_rope(task, {{or_null(op.norm)}, op.rotation}, launch);
  task.add(std::move(launch));
}

void encode(const Task& task, const Attention& op) {
  const State& state = task.program.states[op.state];
  gpu::StepShape shape = task.shape;
  const int blocks = op.blocks ? task.width(*op.blocks) : 0;
  const bool has_blocks = op.blocks && shape.positions > blocks * op.block_size;
  if (has_blocks) {
    // Each row is then a run, and its list stands for the positions.
    shape.runs = task.rows();
    shape.run_rows = 1;
    shape.positions = (blocks + 1) * op.block_size - 1;
  }
  const int query_heads = task.width(op.queries) / state.key_size;
  const int run_units = shape.run_rows * (query_heads / state.heads);
  const int units = choose_units(task, op, run_units);
  const RopeStore* store = task.store;
  const bool has_distances = !op.distance_bias.empty();
  const bool has_room = attention_shared_bytes(state, units) + store_shared_bytes(state, units) <=
                        task.device.limits.shared_bytes;
  // A row that is alone in its sequence has nothing ahead of it to look at.
  const bool is_confined = op.spans == Attention::Spans::confine;
  if (store != nullptr && (has_distances || is_confined || !has_room))
    encode(task, *std::exchange(store, nullptr));
  const Kernel kernel{
      store != nullptr ? "attention_stores" : "attention",
      joined(share_out(task.device.tuning, state, units), {{"soft_cap", op.soft_cap > 0},
                                                           {"distance_bias", has_distances},
                                                           {"has_blocks", has_blocks}})};
  const Words own_parameters =
      store != nullptr ? Words() : Words{op.causal,
                                         op.spans,
                                         task.start_of(op.distance_bias),
                                         op.distance_bias.size() / query_heads,
                                         blocks,
                                         op.block_size};
  const int run_groups = ceil_div(run_units, units);
  const int rows = task.rows();
  const int runs = std::min(shape.runs, rows);

  const int usual_reach =
      op.window > 0 && op.window < shape.positions
          ? std::min(shape.positions, (op.causal ? 1 : 2) * op.window + shape.run_rows)
          : shape.positions;
  const int reach = shape.reach_with_spans(op, usual_reach);
  const int most_spans = most_part_rows(task.workspace.slab_rows()) / rows;
  const int wanted_spans =
      std::clamp(kWantedGroups / (runs * run_groups * state.heads), 1, most_spans);
  const int longest = task.deterministic
                          ? kDeterministicSpan
                          : std::clamp(power_of_two_above(ceil_div(reach, wanted_spans)),
                                       kShortestSpan, kLongestSpan);
  // If confined rows see few positions, one span over all of them is as brief, and saves merging.
  const bool takes_one_span = is_confined && reach <= longest && !task.deterministic;
  const int span = takes_one_span ? shape.positions : longest;
  // A window may start anywhere in its first span.
  const int spans = std::min(ceil_div(shape.positions, span), ceil_div(reach, span) + 1);
  const bool merges = spans > 1 || task.deterministic;

  const uint64_t row_bytes = part_row_bytes(task.program, op);
  const Range carried = task.workspace.scratch().part(0, gpu::padded(rows * row_bytes));
  const Range parts = task.workspace.scratch().part(carried.bytes, most_spans * rows * row_bytes);
  for (int first = 0; first < spans; first += most_spans) {
    const int count = std::min(most_spans, spans - first);
    for (const Shard& shard : task.cache.shards(op.state)) {
      gpu::Launch launch =
          on_shard(task, kernel, op.state, shard, store != nullptr ? store->queries : op.queries,
                   store, merges ? parts : task.value(op.out));
      if (store == nullptr) launch.reads.push_back(task.value(op.blocks));
      launch.parameters = joined(joined(launch.parameters, own_parameters),
                                 {op.scale, op.soft_cap, op.window, task.start_of(op.sinks),
                                  run_groups, span, first, merges ? rows : 0});
      launch.grid = {runs * run_groups, shard.heads, count};
      launch.group_work = 1.0 * units * longest * (state.key_size + state.value_size);
      task.add(std::move(launch));
    }
    if (!merges) continue;
    task.add(
        {{"merge_attention",
          {{"value_size", state.value_size}, {"threads", threads_for(state.value_size)}}},
         {task.table(), parts, task.weights.constants()},
         {carried, task.value(op.out)},
         {query_heads, rows, count, first == 0, first + count == spans, task.start_of(op.sinks)},
         {query_heads, rows, 1}});
  }
}

}  // namespace suri::vulkan
