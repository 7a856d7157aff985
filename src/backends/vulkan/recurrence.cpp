// Recurrent layers. Their kernels take each sequence of a slab through all its rows.

#include "backends/vulkan/encoder.h"

namespace suri::vulkan {
namespace {

// For scan.comp. A slice of 32 floats leaves registers for the keys on any GPU. The other sizes
// keep it within the threads and the shared memory that every device has.
constexpr int kMostSliceQuads = 8;
constexpr int kMostScanColumns = 32;
constexpr int kMostScanThreads = 128;
constexpr int kMostBlockRows = 8;
constexpr int kMostBlockQuads = 256;

int most_sequences(const Task& task) { return std::min(task.shape.sequences, task.rows()); }

/// The sequences share the rows, so this bounds the work of a whole grid.
double mean_rows(const Task& task) { return 1.0 * task.rows() / most_sequences(task); }

}  // namespace

void encode(const Task& task, const Convolution& op) {
  constexpr int kThreads = 64;
  const int width = task.width(op.in);
  const int taps = static_cast<int>(op.taps.size()) / width;
  task.add({{"convolution", {{"taps", taps}}},
            {task.table(), task.value(op.in), task.weights.constants()},
            {task.value(op.out), task.cache.range(task.cache.shards(op.state).front(), 0)},
            {width, task.start_of(op.taps), task.start_of(op.bias), op.activation},
            {ceil_div(width, kThreads), most_sequences(task), 1},
            mean_rows(task) * kThreads * taps});
}

void encode(const Task& task, const Scan& op) {
  const State& state = task.program.states[op.state];
  const ScanLayout layout(op, state);
  const int quads = ceil_div(state.key_size, 4);
  const int slices = power_of_two_above(ceil_div(quads, kMostSliceQuads));
  const int own_quads = ceil_div(quads, slices);
  const int columns = std::min(kMostScanColumns, kMostScanThreads / slices);
  const Settings settings = {
      {"delta", op.rule == Scan::Rule::delta},
      {"key_size", state.key_size},
      {"value_size", state.value_size},
      {"threads", slices * columns},
      {"columns", columns},
      {"own_quads", own_quads},
      {"block_rows", std::min(kMostBlockRows, kMostBlockQuads / (slices * own_quads))}};
  for (const gpu::KvCache::Shard& shard : task.cache.shards(op.state)) {
    task.add(
        {{"scan", settings},
         {task.table(), task.value(op.in), task.value(op.steps), task.value(op.strengths),
          task.weights.constants()},
         {task.value(op.out), task.cache.range(shard, 0)},
         {task.width(op.in), layout.queries, layout.keys, layout.values, state.heads, op.key_heads,
          op.take_turns, shard.first_head, shard.heads, task.start_of(op.step_bias),
          task.start_of(op.rates), task.start_of(op.skips), op.epsilon},
         {ceil_div(state.value_size, columns), shard.heads, most_sequences(task)},
         mean_rows(task) * 4 * columns * state.key_size});
  }
}

}  // namespace suri::vulkan
