// The operations that read weights.

#include <bit>

#include "backends/gpu/experts_scratch.h"
#include "backends/gpu/weight_layout.h"
#include "backends/opencl/encoder.h"

namespace suri::opencl {
namespace {

// These three are as in products.cl.
constexpr int kStripTokens = 4;
constexpr int kTileTokens = 16;
enum class Combine { alone, add_residual, multiply_output, clamp_and_multiply_output };

/// What is done to the sums.
struct Ending {
  Range bias;
  float inner_scale = 1;
  Activation activation = Activation::none;
  float scale = 1;
  Combine combine = Combine::alone;
  Range residual;
};

/// The rows that are multiplied, and how workgroups share them.
struct Input {
  Range rows;
  int tile_tokens = 0;
  int tiles = 0;
  /// For experts: the result of `group_experts`, and the rows of output that one of input serves.
  Range groups;
  int pairs_per_input = 1;
  /// Each head of a token is a row, which has its own matrix.
  int heads = 1;
};

/// As `Format` in weights.cl.
Words format_of(const Weight& weight) {
  const gpu::WeightLayout& layout = gpu::WeightLayout::of(weight.type);
  const auto table = std::bit_cast<std::array<uint32_t, 4>>(layout.table);
  return joined({{layout.family, layout.low_bits, layout.high_bits, layout.zero},
                 Words(table.begin(), table.end()),
                 {layout.groups, layout.has_min, layout.factor_bits, layout.scale_zero,
                  std::countr_zero(static_cast<unsigned>(layout.block_chunks)), layout.scale_bits,
                  layout.unit, ceil_div(weight.columns, gpu::kChunkColumns),
                  gpu::strip_bytes(weight) / sizeof(uint32_t)}});
}

/// When about `rows` share a matrix. The two kernels sum in different orders.
int tile_tokens(const Task& task, int rows) {
  return task.deterministic || rows < kTileTokens ? kStripTokens : kTileTokens;
}

Input dense_input(const Task& task, ValueId in, int heads = 1) {
  const int tokens = tile_tokens(task, task.rows());
  return {task.value(in), tokens, ceil_div(task.rows(), tokens), {}, 1, heads};
}

void multiply(const Task& task, const Input& in, WeightId id, const Ending& ending, Range out) {
  const Weight& weight = task.program.weights[id];
  const gpu::WeightLayout& layout = gpu::WeightLayout::of(weight.type);
  const bool is_tiled = in.tile_tokens == kTileTokens;
  const gpu::Kernel kernel{is_tiled ? "product_tile" : "product_strip",
                           {{"FAMILY", static_cast<int>(layout.family)},
                            {"LOW_BITS", layout.low_bits},
                            {"HIGH_BITS", layout.high_bits}}};
  const int group_rows = is_tiled ? task.threads : gpu::kStripRows;
  for (const gpu::Weights::Piece& piece : task.weights.pieces(id)) {
    task.add(
        {kernel,
         {task.weights.range(piece), in.rows, in.groups, task.copy_of(weight.scales), ending.bias,
          ending.residual},
         {out},
         joined({format_of(weight),
                 {task.row_set, weight.columns, weight.rows, piece.first_matrix, piece.matrices,
                  piece.first_row, piece.rows, in.heads, in.pairs_per_input, ending.inner_scale,
                  ending.activation, ending.scale, ending.combine}}),
         {ceil_div(piece.rows, group_rows), in.tiles, in.groups.bytes > 0 ? 1 : piece.matrices},
         1.0 * group_rows * in.tile_tokens * weight.columns});
  }
}

/// For the product that follows a gate's, into the same output.
Ending times_gate(Range bias, Activation activation) {
  return {.bias = bias,
          .combine = activation == Activation::clamped_silu ? Combine::clamp_and_multiply_output
                                                            : Combine::multiply_output};
}

}  // namespace

void encode(const Task& task, const Embed& op) {
  for (const auto& [index, weight, piece, scale] : gpu::table_pieces(task, op)) {
    task.add_by_channel("embed", {task.weights.range(piece)}, op.out,
                        joined({{index, piece.first_row, piece.rows, scale}, format_of(weight)}));
  }
}

void encode(const Task& task, const Linear& op) {
  for (const Linear::Part& part : op.parts) {
    multiply(task, dense_input(task, op.in), part.affine.weight,
             {task.copy_of(part.affine.bias), op.inner_scale, op.activation, op.scale,
              op.residual ? Combine::add_residual : Combine::alone, task.value(op.residual)},
             task.value(part.out));
  }
}

void encode(const Task& task, const GatedLinear& op) {
  const Input in = dense_input(task, op.in);
  multiply(task, in, op.gate.weight, {task.copy_of(op.gate.bias), 1, op.activation},
           task.value(op.out));
  multiply(task, in, op.up.weight, times_gate(task.copy_of(op.up.bias), op.activation),
           task.value(op.out));
}

void encode(const Task& task, const HeadLinear& op) {
  multiply(task, dense_input(task, op.in, task.program.weights[op.weight].count), op.weight, {},
           task.value(op.out));
}

void encode(const Task& task, const Experts& op) {
  const gpu::ExpertsScratch scratch(task.traits, task.program, op, task.rows(),
                                    task.workspace.scratch());
  const int chosen = task.width(op.experts);
  const int tokens = tile_tokens(task, scratch.wanted_tile_pairs);
  task.add({.kernel = {"group_experts"},
            .reads = {task.value(op.experts)},
            .writes = {scratch.groups},
            .parameters = {task.row_set, scratch.experts, chosen, tokens, scratch.first_pair()},
            .shared_bytes = 4 * scratch.experts});
  const Input in{task.value(op.in), tokens, scratch.most_tiles(tokens), scratch.groups, chosen};
  const Range up_bias = task.copy_of(op.up_bias);
  if (op.gate) {
    multiply(task, in, *op.gate, {task.copy_of(op.gate_bias), 1, op.activation}, scratch.hidden);
  }
  multiply(task, in, op.up,
           op.gate ? times_gate(up_bias, op.activation) : Ending{up_bias, 1, op.activation},
           scratch.hidden);
  multiply(task, {scratch.hidden, tokens, in.tiles, scratch.groups}, op.down,
           {task.copy_of(op.down_bias)}, scratch.results);
  task.add_by_channel("mix_experts",
                      {scratch.results, task.value(op.shares), task.value(op.residual)}, op.out,
                      {chosen, op.scale});
}

void encode(const Task& task, const Adapt& op) {
  const std::vector<gpu::Weights::Bundle>& bundles = task.weights.bundles(op);
  const Range strengths = task.value(op.strengths);
  const Range hidden = task.workspace.scratch();
  const int adapters = task.width(op.strengths);
  const Adapt unfinished;
  for (const gpu::Weights::Bundle& bundle : bundles) {
    const Range matrices = task.weights.range(bundle);
    if (bundle.count() > 0) {
      task.add({{"adapt_down"},
                {matrices, strengths, task.value(op.in)},
                {hidden},
                {task.row_set, task.width(op.in), adapters, bundle.count()},
                {bundle.count(), task.rows(), 1},
                1.0 * gpu::kBandRanks * task.width(op.in)});
    }
    // Later bundles add to the output, and only the last finishes it.
    const Adapt& ending = &bundle == &bundles.back() ? op : unfinished;
    for (size_t i = 0; i < op.parts.size(); ++i) {
      const Adapt::Part& part = op.parts[i];
      const Range base = task.value(&bundle == &bundles.front() ? part.base : part.out);
      task.add_by_channel(
          "adapt_up", {matrices, strengths, hidden, base, task.value(ending.residual)}, part.out,
          {adapters, bundle.count(), bundle.part_starts[i], bundle.part_starts[i + 1],
           ending.inner_scale, ending.activation, ending.scale});
    }
  }
}

}  // namespace suri::opencl
