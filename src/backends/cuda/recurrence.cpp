// Dividing recurrent layers between blocks. A block always has all the rows of its sequence.

#include <algorithm>
#include <cmath>

#include "backends/cuda/encoder.h"

namespace suri::cuda {
namespace {

/// With more, a block's channels would be less than a line of the cache.
constexpr int kMostStretches = kConvolutionThreads / 8;

Snapshots snapshots_of(const Task& task, StateId id) {
  const State& state = task.program.states[id];
  return {pointer_to<float>(task.cache.range(task.cache.shards(id).front(), 0)),
          static_cast<int64_t>(state.heads * state.head_floats())};
}

}  // namespace

void encode(const Task& task, const Convolution& op) {
  const int width = task.width(op.in);
  const int sequences = task.shape.sequences;
  const int stretches =
      std::min(gpu::power_of_two_above(ceil_div(task.rows(), sequences)), kMostStretches);
  task.add({"convolve",
            {{"taps", static_cast<int>(op.taps.size()) / width},
             activation_setting(op.activation),
             whole_quads({width})}},
           ConvolutionParameters{task.table(), task.value(op.in), task.copy_of(op.taps),
                                 task.copy_of(op.bias), width, stretches,
                                 snapshots_of(task, op.state), task.value(op.out)},
           {sequences, ceil_div(width, 4 * kConvolutionThreads / stretches), 1},
           kConvolutionThreads, 0);
}

void encode(const Task& task, const Scan& op) {
  const State& state = task.program.states[op.state];
  const ScanLayout layout(op, state);
  task.add({"scan",
            {{"is_delta", op.rule == Scan::Rule::delta},
             {"column_size", state.key_size},
             whole_quads({state.key_size, state.value_size})}},
           ScanParameters{.table = task.table(),
                          .queries = task.value(op.in, layout.queries),
                          .keys = task.value(op.in, layout.keys),
                          .values = task.value(op.in, layout.values),
                          .in_width = task.width(op.in),
                          .steps = task.value(op.steps),
                          .strengths = task.value(op.strengths),
                          .step_bias = task.copy_of(op.step_bias),
                          .rates = task.copy_of(op.rates),
                          .skips = task.copy_of(op.skips),
                          .key_heads = op.key_heads,
                          .take_turns = op.take_turns,
                          .value_size = state.value_size,
                          .epsilon = op.epsilon,
                          .query_scale = 1 / std::sqrt(static_cast<float>(state.key_size)),
                          .snapshots = snapshots_of(task, op.state),
                          .out = task.value(op.out)},
           {task.shape.sequences, ceil_div(state.value_size, kScanColumns), state.heads},
           kScanThreads, kScanTeams * scan_row_bytes(state.key_size));
}

}  // namespace suri::cuda
