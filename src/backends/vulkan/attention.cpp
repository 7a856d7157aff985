// Storing keys and values, and dividing attention between workgroups.

#include "backends/vulkan/encoder.h"

namespace suri::vulkan {
namespace {

// A workgroup takes one span of positions. Short ones spread a few rows over the device; the bound
// on long ones keeps a workgroup brief whatever the context.
constexpr int kShortestSpan = 128;
constexpr int kLongestSpan = 1024;
constexpr int kDeterministicSpan = 256;
constexpr int kDeterministicUnits = 8;
constexpr int kMostUnits = 32;
constexpr int kMostThreads = 128;
/// Workgroups that keep the largest devices busy.
constexpr int kWantedGroups = 512;

/// One row of a part, as merge_attention.comp reads it.
uint64_t part_row_bytes(const Program& program, const Attention& op) {
  const int head_size = program.states[op.state].key_size;
  return sizeof(float) * (program.values[op.queries].width / head_size) * (head_size + 2);
}

/// The rows of parts that one pass may write: a whole slab's, or many spans of a few rows.
int most_part_rows(int slab_rows) { return std::max(slab_rows, std::min(16 * slab_rows, 128)); }

/// The units that a workgroup takes: those of the longest run, if shared memory and registers
/// allow.
int choose_units(const Task& task, int head_size, int run_units) {
  constexpr int kScoreBytes = 300;
  constexpr int kShareBytes = 12 * kMostThreads;
  const int quad_lanes = power_of_two_above(ceil_div(head_size, 4));
  int units = task.deterministic ? kDeterministicUnits : std::max(2, power_of_two_above(run_units));
  units = std::min(units, kMostUnits);
  // Idle units then cost little, and each size is another kernel to compile.
  if (task.device.tuning.saves_loads) units = units <= kTeamThreads ? kTeamThreads : kMostUnits;
  while (units * quad_lanes > 1024 ||
         units * (16 * quad_lanes + kScoreBytes) + kShareBytes > task.device.limits.shared_bytes) {
    units /= 2;
  }
  return units;
}

/// attention.comp's `kUnits`, `kThreads`, `kSlotLanes` and `kQuadLanes`.
Words share_out(const Tuning& tuning, int head_size, int units) {
  const int quads = power_of_two_above(ceil_div(head_size, 4));
  if (!tuning.saves_loads) return {units, kMostThreads, kPageTokens, quads};
  // Each thread has up to 128 scores and then 128 sums, so that what it loads is much used.
  const int threads = std::max(kTeamThreads, units * std::max(kPageTokens, 4 * quads) / 128);
  return {units, threads, kTeamThreads, std::clamp(quads / 4, kTeamThreads, threads)};
}

/// For the kernels that take one head a workgroup.
int threads_for(const State& state) { return state.key_size > 64 ? 64 : 32; }

Words norm_parameters(const std::optional<Normalizer>& norm) {
  if (!norm) return {0, 1.0F};
  return {norm->kind == Normalizer::Kind::layer ? 2 : 1, norm->epsilon};
}

}  // namespace

uint64_t attention_scratch_bytes(const Program& program, const Attention& op, int slab_rows) {
  const uint64_t row_bytes = part_row_bytes(program, op);
  return Arena::padded(slab_rows * row_bytes) + most_part_rows(slab_rows) * row_bytes;
}

void encode(const Task& task, const RopeStore& op) {
  const State& state = task.program.states[op.state];
  const int query_heads = task.width(op.queries) / state.key_size;
  const Rotation none;
  const Rotation& rotation = op.rotation ? task.program.rotations[*op.rotation] : none;
  const Words parameters =
      joined(joined(norm_parameters(op.query_norm), norm_parameters(op.key_norm)),
             {rotation.frequencies.size(), rotation.pairing == Rotation::Pairing::adjacent,
              rotation.scale});
  for (const KvCache::Shard& shard : task.cache.shards(op.state)) {
    std::vector<Range> writes = task.cache.bindings(shard);
    writes.insert(writes.begin(), task.value(op.out));
    task.recording.add(
        {{Shader::rope_store, joined(KvCache::kernel_constants(state, shard),
                                     {threads_for(state), op.query_norm || op.key_norm})},
         {task.table(), task.value(op.queries), task.value(op.keys), task.value(op.values),
          task.weights.constants(task.operation)},
         writes,
         joined(KvCache::parameters(state, shard, query_heads), parameters),
         {shard.heads * (1 + query_heads / state.heads), task.rows(), 1}});
  }
}

void encode(const Task& task, const Attention& op) {
  const State& state = task.program.states[op.state];
  const gpu::StepShape& shape = task.shape;
  const int query_heads = task.width(op.queries) / state.key_size;
  const int run_units = shape.run_rows * (query_heads / state.heads);
  const int units = choose_units(task, state.key_size, run_units);
  const Words constants =
      joined(share_out(task.device.tuning, state.key_size, units), {op.soft_cap > 0});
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
  const Range carried = task.workspace.scratch().part(0, Arena::padded(rows * row_bytes));
  const Range parts = task.workspace.scratch().part(carried.bytes, most_spans * rows * row_bytes);
  for (int first = 0; first < spans; first += most_spans) {
    const int count = std::min(most_spans, spans - first);
    for (const KvCache::Shard& shard : task.cache.shards(op.state)) {
      std::vector<Range> reads = task.cache.bindings(shard);
      reads.insert(reads.begin(), {task.table(), task.value(op.queries)});
      task.recording.add(
          {{Shader::attention, joined(KvCache::kernel_constants(state, shard), constants)},
           reads,
           {merges ? parts : task.value(op.out)},
           joined(KvCache::parameters(state, shard, query_heads),
                  {op.scale, op.soft_cap, op.causal, op.window, run_groups, span, first,
                   merges ? rows : 0}),
           {runs * run_groups, shard.heads, count},
           2.0 * units * span * state.key_size});
    }
    if (!merges) continue;
    task.recording.add({{Shader::merge_attention, {state.key_size, threads_for(state)}},
                        {task.table(), parts},
                        {carried, task.value(op.out)},
                        {query_heads, rows, count, first == 0, first + count == spans},
                        {query_heads, rows, 1}});
  }
}

}  // namespace suri::vulkan
