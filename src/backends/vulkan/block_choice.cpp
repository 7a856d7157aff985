// Choosing the blocks that each row will attend to.

#include "backends/gpu/block_scores.h"
#include "backends/vulkan/encoder.h"

namespace suri::vulkan {

void encode(const Task& task, const ChooseBlocks& op) {
  constexpr int kThreads = 64;
  const State& state = task.program.states[op.state];
  const Range keys = task.cache.range(task.cache.shards(op.state).front(), 0);
  const Words layout = {task.cache.table_of(op.state), state.key_size, state.block_size};
  task.add({{"store_block_keys"},
            {task.table(), task.value(op.keys)},
            {keys},
            layout,
            {ceil_div(state.key_size, kThreads), task.rows(), 1}});

  const int chosen = task.width(op.out);
  const gpu::BlockScores pass(state, task.shape, task.rows(), task.workspace.scratch().bytes);
  const Range scores = task.workspace.scratch().part(0, sizeof(float) * pass.rows * pass.blocks);
  for (int first = 0; first < task.rows(); first += pass.rows) {
    const int rows = std::min(pass.rows, task.rows() - first);
    if (pass.blocks > chosen) {
      task.add({{"score_blocks"},
                {task.table(), task.value(op.queries), keys},
                {scores},
                joined(layout, {task.width(op.queries) / state.key_size, first, pass.blocks}),
                {rows, ceil_div(pass.blocks, kThreads), 1},
                1.0 * kThreads * task.width(op.queries)});
    }
    task.add({{"choose_blocks"},
              {task.table(), scores},
              {task.value(op.out)},
              {state.block_size, first, pass.blocks, chosen},
              {rows, 1, 1},
              1000 + 8.0 * pass.blocks});
  }
}

}  // namespace suri::vulkan
