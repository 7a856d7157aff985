#include "backends/vulkan/encoder.h"

namespace suri::vulkan {
namespace {

void encode(const Task& task, const Embed& op) {
  const int columns = task.width(op.out);
  const std::array<std::optional<WeightId>, 3> tables = {op.tokens, op.types, op.positions};
  for (size_t index = 0; index < tables.size(); ++index) {
    const std::optional<WeightId> id = tables[index];
    if (!id) continue;
    const WeightType type = task.program.weights[*id].type;
    const float scale = (index == 0 ? op.scale : 1) * task.program.weights[*id].scale(0);
    for (const Weights::Piece& piece : task.weights.pieces(*id)) {
      task.recording.add(
          {{Shader::embed, Weights::kernel_constants(type)},
           {task.table(), task.weights.range(piece)},
           {task.value(op.out)},
           {index, columns, gpu::WeightLayout::of(type).strip_bytes(columns) / sizeof(uint32_t),
            piece.first_row, piece.rows, scale},
           {ceil_div(columns, 4 * 64), task.rows(), 1}});
    }
  }
}

void encode(const Task& task, const Norm& op) {
  const int width = task.width(op.in);
  const int threads = width >= 2048 && task.device.limits.threads >= 256 ? 256 : 64;
  task.recording.add(
      {{Shader::norm,
        {threads, ceil_div(width, threads), op.normalizer.kind == Normalizer::Kind::layer}},
       {task.table(), task.value(op.in), task.weights.constants(task.operation),
        task.value(op.residual)},
       {task.value(op.out)},
       {task.row_set, width, op.normalizer.epsilon, op.residual.has_value()},
       {task.rows(), 1, 1}});
}

void encode(const Task& task, const Route& op) {
  task.recording.add({{Shader::route, {task.width(op.scores)}},
                      {task.table(), task.value(op.scores)},
                      {task.value(op.experts), task.value(op.shares)},
                      {task.row_set, task.width(op.experts), op.renormalize},
                      {task.rows(), 1, 1}});
}

void encode(const Task& task, const Gather& op) {
  const int width = task.width(op.in);
  const int slab_rows = task.workspace.slab_rows();
  for (int slab = 0; task.Step::rows(task.program.values[op.in].rows, slab) > 0; ++slab) {
    task.recording.add({{Shader::gather},
                        {task.table(), task.workspace.value(op.in, slab)},
                        {task.value(op.out)},
                        {task.row_set, width, slab * slab_rows, slab_rows},
                        {ceil_div(width, 128), task.rows(), 1}});
  }
}

}  // namespace

uint64_t scratch_bytes(const Program& program, const Operation& operation, int slab_rows,
                       const Capacity& capacity) {
  if (const auto* attention = std::get_if<Attention>(&operation)) {
    return attention_scratch_bytes(program, *attention, slab_rows);
  }
  // A batch's rows are rounded up, at most to a whole slab.
  const int rows =
      std::min(slab_rows, power_of_two_above(capacity.max_rows(row_set_of(program, operation))));
  if (const auto* experts = std::get_if<Experts>(&operation)) {
    return experts_scratch_bytes(program, *experts, rows);
  }
  const std::vector<WeightId> matrices = operands(operation).matrices;
  return matrices.empty() ? 0 : product_scratch_bytes(program.weights[matrices[0]].columns, rows);
}

void encode(const Step& step, const Operation& operation) {
  const RowSet set = row_set_of(step.program, operation);
  for (int slab = 0; step.rows(set, slab) > 0; ++slab) {
    std::visit([&](const auto& op) { encode(Task{step, operation, slab, set}, op); }, operation);
  }
}

}  // namespace suri::vulkan
