// Choosing the blocks of positions that each row will attend to.

#include "backends/cuda/encoder.h"
#include "backends/gpu/block_scores.h"

namespace suri::cuda {

void encode(const Task& task, const ChooseBlocks& op) {
  const State& state = task.program.states[op.state];
  const gpu::BlockScores pass(state, task.shape, task.rows(), task.workspace.scratch().bytes);
  ChoiceParameters p{
      .table = task.table(),
      .queries = task.value(op.queries),
      .keys = task.value(op.keys),
      .heads = task.width(op.queries) / state.key_size,
      .key_size = state.key_size,
      .block_size = state.block_size,
      .pages = pointer_to<float>(task.cache.range(task.cache.shards(op.state).front(), 0)),
      .page_table = task.cache.table_of(op.state),
      .scores = pointer_to<float>(task.workspace.scratch()),
      .row_blocks = pass.blocks,
      .chosen = task.width(op.out),
      .out = task.value(op.out)};
  task.add({"store_block_keys"}, p, {task.rows(), 1, 1}, kChoiceThreads, 0);
  for (; p.first_row < task.rows(); p.first_row += pass.rows) {
    const int rows = std::min(pass.rows, task.rows() - p.first_row);
    task.add({"score_blocks"}, p, {rows, ceil_div(pass.blocks, kChoiceThreads), 1}, kChoiceThreads,
             0);
    task.add({"choose_blocks"}, p, {rows, 1, 1}, kChoiceThreads, kChoiceSharedBytes);
  }
}

}  // namespace suri::cuda
