// Storing keys and values, and dividing attention between workgroups.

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
/// The query heads that a workgroup of rope_store.comp takes.
constexpr int kMostStoreQueries = 8;
/// Workgroups that keep the largest devices busy.
constexpr int kWantedGroups = 512;

/// One row of a part, as merge_attention.comp reads it.
uint64_t part_row_bytes(const Program& program, const Attention& op) {
  const int head_size = program.states[op.state].key_size;
  return sizeof(float) * (program.values[op.queries].width / head_size) * (head_size + 2);
}

/// The rows of parts that one pass may write: a whole slab's, or many spans of a few rows.
int most_part_rows(int slab_rows) { return std::max(slab_rows, std::min(16 * slab_rows, 128)); }

int quad_lanes(int head_size) { return power_of_two_above(ceil_div(head_size, 4)); }

/// Upper bounds on the shared memory of attention.comp, and on what doing the store adds to it.
int attention_shared_bytes(int head_size, int units) {
  return units * (16 * quad_lanes(head_size) + 300) + 12 * kMostThreads;
}
int store_shared_bytes(int head_size, int units) {
  return 17 * round_up(head_size, 128) + 72 * (units + 1) + 16;
}

/// The units that a workgroup takes: those of the longest run, if shared memory and registers
/// allow.
int choose_units(const Task& task, int head_size, int run_units) {
  int units = task.deterministic ? kDeterministicUnits : std::max(2, power_of_two_above(run_units));
  units = std::min(units, kMostUnits);
  // Idle units then cost little, and each size is another kernel to compile.
  if (task.device.tuning.saves_loads) units = units <= kTeamThreads ? kTeamThreads : kMostUnits;
  while (units * quad_lanes(head_size) > 1024 ||
         attention_shared_bytes(head_size, units) > task.device.limits.shared_bytes) {
    units /= 2;
  }
  return units;
}

/// How attention.comp divides its units between threads.
Settings share_out(const Tuning& tuning, int head_size, int units) {
  const int quads = quad_lanes(head_size);
  const auto settings = [&](int threads, int for_slots, int for_quads) {
    return Settings{{"units", units},
                    {"threads", threads},
                    {"slot_lanes", for_slots},
                    {"quad_lanes", for_quads}};
  };
  if (!tuning.saves_loads) return settings(kMostThreads, kPageTokens, quads);
  // Each thread has up to 128 scores and then 128 sums, so that what it loads is much used.
  const int threads = std::max(kTeamThreads, units * std::max(kPageTokens, 4 * quads) / 128);
  return settings(threads, kTeamThreads, std::clamp(quads / 4, kTeamThreads, threads));
}

/// For the kernels that take a few heads a workgroup.
int threads_for(const State& state) { return state.key_size > 64 ? 64 : 32; }

/// cache.glsl's `Normalizer`.
Words norm_words(const Task& task, const std::optional<Normalizer>& norm) {
  if (!norm) return {kAbsent, kAbsent, 1.0F, false};
  return {task.start_of(norm->gain), task.start_of(norm->bias), norm->epsilon,
          norm->kind == Normalizer::Kind::layer};
}

/// The start of a launch of a shader that includes cache.glsl, on one shard. With a `store` it
/// includes rope.glsl too, and writes the cache.
gpu::Launch on_shard(const Task& task, const Kernel& kernel, StateId id, const Shard& shard,
                     ValueId queries, const RopeStore* store, Range output) {
  const State& state = task.program.states[id];
  gpu::Launch launch{
      {kernel.name, joined(kernel.settings, {{"head_size", state.key_size},
                                             {"byte_keys", state.key_type == WeightType::Q8_0},
                                             {"byte_values", state.value_type == WeightType::Q8_0},
                                             {"banks", static_cast<int>(shard.banks.size())}})},
      {task.table(), task.value(queries)},
      {output},
      {task.cache.table_of(id), task.width(queries) / state.key_size, state.heads, shard.first_head,
       shard.heads, shard.bank_pages}};
  for (size_t bank = 0; bank < kMostBanks; ++bank) {
    (store != nullptr ? launch.writes : launch.reads)
        .push_back(task.cache.range(shard, bank < shard.banks.size() ? bank : 0));
  }
  if (store == nullptr) return launch;

  launch.kernel.settings.emplace("any_norm", store->query_norm || store->key_norm);
  launch.reads = joined(
      launch.reads, {task.value(store->keys), task.value(store->values), task.weights.constants()});
  launch.parameters = joined(launch.parameters, norm_words(task, store->query_norm));
  launch.parameters = joined(launch.parameters, norm_words(task, store->key_norm));
  const Rotation none;
  const Rotation& rotation = store->rotation ? task.program.rotations[*store->rotation] : none;
  launch.parameters =
      joined(launch.parameters,
             {task.start_of(rotation.frequencies), task.start_of(rotation.frequencies_for(true)),
              rotation.frequencies.size(), rotation.pairing == Rotation::Pairing::adjacent,
              rotation.scale});
  return launch;
}

}  // namespace

uint64_t head_bytes(const State& state) {
  const auto cells = [](int size, WeightType type) {
    return type == WeightType::Q8_0 ? ceil_div(size, 8) + ceil_div(size, 4 * State::kBlockValues)
                                    : ceil_div(size, 4);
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
  const Kernel kernel{"rope_store", {{"threads", threads_for(state)}, {"queries", queries}}};
  for (const Shard& shard : task.cache.shards(op.state)) {
    gpu::Launch launch =
        on_shard(task, kernel, op.state, shard, op.queries, &op, task.value(op.out));
    launch.grid = {shard.heads * ceil_div(group, queries), task.rows(), 1};
    task.add(std::move(launch));
  }
}

void encode(const Task& task, const Attention& op) {
  const State& state = task.program.states[op.state];
  const gpu::StepShape& shape = task.shape;
  const int query_heads = task.width(op.queries) / state.key_size;
  const int run_units = shape.run_rows * (query_heads / state.heads);
  const int units = choose_units(task, state.key_size, run_units);
  const RopeStore* store = task.store;
  if (store != nullptr &&
      attention_shared_bytes(state.key_size, units) + store_shared_bytes(state.key_size, units) >
          task.device.limits.shared_bytes) {
    encode(task, *std::exchange(store, nullptr));
  }
  const Kernel kernel{store != nullptr ? "attention_stores" : "attention",
                      joined(share_out(task.device.tuning, state.key_size, units),
                             {{"soft_cap", op.soft_cap > 0}})};
  const int run_groups = ceil_div(run_units, units);
  const int rows = task.rows();
  const int runs = std::min(shape.runs, rows);

  const int reach = op.window > 0 && op.window < shape.positions
                        ? std::min(shape.positions, op.window + shape.run_rows)
                        : shape.positions;
  const int most_spans = most_part_rows(task.workspace.slab_rows()) / rows;
  const int wanted_spans =
      std::clamp(kWantedGroups / (runs * run_groups * state.heads), 1, most_spans);
  const int span = task.deterministic
                       ? kDeterministicSpan
                       : std::clamp(power_of_two_above(ceil_div(reach, wanted_spans)),
                                    kShortestSpan, kLongestSpan);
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
      launch.parameters = joined(launch.parameters, {op.scale, op.soft_cap, op.causal, op.window,
                                                     run_groups, span, first, merges ? rows : 0});
      launch.grid = {runs * run_groups, shard.heads, count};
      launch.group_work = 2.0 * units * span * state.key_size;
      task.add(std::move(launch));
    }
    if (!merges) continue;
    task.add({{"merge_attention", {{"head_size", state.key_size}, {"threads", threads_for(state)}}},
              {task.table(), parts},
              {carried, task.value(op.out)},
              {query_heads, rows, count, first == 0, first + count == spans},
              {query_heads, rows, 1}});
  }
}

}  // namespace suri::vulkan
