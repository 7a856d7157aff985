// Products with weights: which kernel suits a batch and a format, and the form of its inputs.

#include <utility>

#include "backends/vulkan/encoder.h"

namespace suri::vulkan {
namespace {

/// Tiles make fewer workgroups than strips do, so they pay only once they are well filled.
constexpr int kSmallestTile = 32;

enum class InputForm { floats, bytes, halves };
enum class Combine { none, add_residual, multiply_output };

/// What is done to the sums, as `finish` in product.glsl has it.
struct Ending {
  std::optional<Range> bias;
  float inner_scale = 1;
  Activation activation = Activation::none;
  float scale = 1;
  Combine combine = Combine::none;
  std::optional<Range> residual;
};

/// How the input rows are shared between workgroups.
struct Tiling {
  int tokens = 1;
  int tiles = 1;
  /// For experts: the result of group_experts.comp.
  std::optional<Range> groups;
};

/// F32 and BF16 weights may be beyond a half's range.
bool fits_halves(const Weight& weight) {
  return weight.type != WeightType::F32 && weight.type != WeightType::BF16;
}

/// Only product_matrix.comp takes tiles of 128 tokens, and an operation has one tiling for all its
/// weights. Experts would seldom fill such tiles.
bool takes_widest_tiles(const Task& task) {
  const std::optional<MatrixShape>& matrix = task.device.features.matrix;
  const std::vector<WeightId> weights = operands(task.operation).matrices;
  return matrix && matrix->m == 16 && task.device.limits.shared_bytes >= 40960 &&
         !std::holds_alternative<Experts>(task.operation) &&
         std::all_of(weights.begin(), weights.end(),
                     [&](WeightId id) { return fits_halves(task.program.weights[id]); });
}

/// The tokens in a tile, when about `rows` share a matrix. It is the same for all batches of more
/// than 64 rows, so the load-time probe tries the kernels that long prompts get.
int tile_tokens(const Task& task, int rows) {
  const Tuning& tuning = task.device.tuning;
  if (task.deterministic || rows <= kSmallestTile / 2) {
    return std::min(tuning.strip_tokens, power_of_two_above(rows));
  }
  if (rows <= 64 || task.device.limits.shared_bytes < 32768) return kSmallestTile;
  return std::min(tuning.tile_tokens, takes_widest_tiles(task) ? 128 : 64);
}

/// Multiplies one input by several weights, and converts it just once.
class Multiplier {
 public:
  /// The input has `rows_per_token` rows for each of the task's, and each row serves
  /// `pairs_per_input` rows of output.
  Multiplier(const Task& task, Range input, Range scratch, const Tiling& tiling,
             int rows_per_token = 1, int pairs_per_input = 1)
      : task_(task),
        input_(input),
        scratch_(scratch),
        tiling_(tiling),
        rows_per_token_(rows_per_token),
        pairs_per_input_(pairs_per_input) {}

  void multiply(WeightId id, const Ending& ending, Range output) {
    const Weight& weight = task_.program.weights[id];
    const gpu::WeightLayout& layout = gpu::WeightLayout::of(weight.type);
    const InputForm form = form_for(weight);
    const Range input = prepared(form, weight.columns);
    const auto [kernel, group_channels] = choose_kernel(weight, form);
    const std::optional<Range> scales = task_.weights.scales(id);
    const Range unused = task_.table();
    for (const Weights::Piece& piece : task_.weights.pieces(id)) {
      task_.recording.add({kernel,
                           {task_.table(), task_.weights.range(piece), input,
                            tiling_.groups.value_or(unused), ending.bias.value_or(unused),
                            ending.residual.value_or(unused), scales.value_or(unused)},
                           {output},
                           {task_.row_set, weight.columns, weight.rows,
                            layout.strip_bytes(weight.columns) / sizeof(uint32_t),
                            piece.first_matrix, piece.matrices, piece.first_row, piece.rows,
                            pairs_per_input_, scales.has_value(), ending.bias.has_value(),
                            ending.inner_scale, ending.activation, ending.scale, ending.combine},
                           {ceil_div(piece.rows, group_channels), tiling_.tiles, 1},
                           static_cast<double>(group_channels) * tiling_.tokens * weight.columns});
    }
  }

  /// output = activation(gate(input)) * up(input)
  void multiply_gated(WeightId gate, std::optional<Range> gate_bias, Activation activation,
                      WeightId up, std::optional<Range> up_bias, Range output) {
    multiply(gate, {.bias = gate_bias, .activation = activation}, output);
    multiply(up, {.bias = up_bias, .combine = Combine::multiply_output}, output);
  }

 private:
  bool is_tiled() const { return tiling_.tokens >= kSmallestTile; }

  InputForm form_for(const Weight& weight) const {
    const Features& features = task_.device.features;
    if (is_tiled() && features.matrix && fits_halves(weight)) return InputForm::halves;
    const bool is_quantized = gpu::WeightLayout::of(weight.type).is_quantized();
    return features.integer_dot && is_quantized ? InputForm::bytes : InputForm::floats;
  }

  Range prepared(InputForm form, int columns) {
    if (form == InputForm::floats) return input_;
    if (std::exchange(in_scratch_, form) == form) return scratch_;
    const int rows = task_.rows() * rows_per_token_;
    const bool bytes = form == InputForm::bytes;
    task_.recording.add(
        {{bytes ? Shader::prepare_bytes : Shader::prepare_halves},
         {task_.table(), input_},
         {scratch_},
         {task_.row_set, rows_per_token_, columns},
         {bytes ? ceil_div(rows * (columns / gpu::kChunkColumns), 32) : rows, 1, 1}});
    return scratch_;
  }

  /// The kernel, and the rows of the weight that each of its workgroups takes.
  std::pair<Kernel, int> choose_kernel(const Weight& weight, InputForm form) const {
    const Device& device = task_.device;
    const Words constants = joined(
        Weights::kernel_constants(weight.type),
        {tiling_.tokens, tiling_.groups.has_value(), weight.columns % gpu::kChunkColumns == 0});
    const bool bytes = form == InputForm::bytes;
    if (const auto& matrix = device.features.matrix; matrix && form == InputForm::halves) {
      const Words shape = {8 * device.features.subgroup_size, matrix->m, matrix->n, matrix->k};
      return {{Shader::product_matrix, joined(constants, shape)}, 8 * matrix->n};
    }
    if (is_tiled()) {
      return {{bytes ? Shader::product_tile_integer : Shader::product_tile, constants}, 64};
    }
    const int threads =
        std::min(device.tuning.strip_threads, device.limits.threads < 256 ? 128 : 256);
    // Early loads take registers, which wide weights and many tokens do not leave.
    const bool is_light = tiling_.tokens <= 2 && gpu::WeightLayout::of(weight.type).is_quantized();
    const int ahead = std::min(device.tuning.chunks_ahead, !is_light               ? 1
                                                           : weight.columns < 2048 ? 2
                                                                                   : 4);
    return {{bytes ? Shader::product_strip_integer : Shader::product_strip,
             joined(constants, {threads, ahead})},
            gpu::kStripRows};
  }

  const Task& task_;
  Range input_;
  Range scratch_;
  Tiling tiling_;
  int rows_per_token_;
  int pairs_per_input_;
  InputForm in_scratch_ = InputForm::floats;
};

Multiplier dense_multiplier(const Task& task, ValueId in) {
  const int tokens = tile_tokens(task, task.rows());
  return {task, task.value(in), task.workspace.scratch(), {tokens, ceil_div(task.rows(), tokens)}};
}

std::optional<Range> bias_of(const Task& task, const Affine& affine, size_t index) {
  if (affine.bias.empty()) return {};
  return task.weights.constants(task.operation, index);
}

/// The sizes of the parts of the scratch memory, in order. A pair is a row and one of its experts.
struct ExpertsScratch {
  ExpertsScratch(const Program& program, const Experts& op, int rows) {
    const int pairs = rows * program.values[op.experts].width;
    const Weight& gate = program.weights[op.gate];
    groups = Arena::padded(sizeof(uint32_t) * (1 + 4 * pairs));  // at most a tile a pair
    prepared = Arena::padded(std::max(product_scratch_bytes(gate.columns, rows),
                                      product_scratch_bytes(gate.rows, pairs)));
    hidden = Arena::padded(sizeof(float) * pairs * gate.rows);
    results = Arena::padded(sizeof(float) * pairs * program.weights[op.down].rows);
  }

  uint64_t groups;
  uint64_t prepared;
  uint64_t hidden;
  uint64_t results;
};

}  // namespace

uint64_t product_scratch_bytes(int columns, int rows) {
  // As prepare_halves.comp writes them. Bytes take less.
  return uint64_t{2} * rows * (round_up(columns, 64) + 8);
}

uint64_t experts_scratch_bytes(const Program& program, const Experts& op, int rows) {
  const ExpertsScratch bytes(program, op, rows);
  return bytes.groups + bytes.prepared + bytes.hidden + bytes.results;
}

void encode(const Task& task, const Linear& op) {
  Multiplier multiplier = dense_multiplier(task, op.in);
  for (size_t i = 0; i < op.parts.size(); ++i) {
    const Linear::Part& part = op.parts[i];
    multiplier.multiply(
        part.affine.weight,
        {bias_of(task, part.affine, i), op.inner_scale, op.activation, op.scale,
         op.residual ? Combine::add_residual : Combine::none, task.value(op.residual)},
        task.value(part.out));
  }
}

void encode(const Task& task, const GatedLinear& op) {
  dense_multiplier(task, op.in)
      .multiply_gated(op.gate.weight, bias_of(task, op.gate, 0), op.activation, op.up.weight,
                      bias_of(task, op.up, 1), task.value(op.out));
}

void encode(const Task& task, const Experts& op) {
  const ExpertsScratch bytes(task.program, op, task.rows());
  uint64_t used = 0;
  const auto take = [&](uint64_t size) {
    return task.workspace.scratch().part(std::exchange(used, used + size), size);
  };
  const Range groups = take(bytes.groups);
  const Range prepared = take(bytes.prepared);
  const Range hidden = take(bytes.hidden);
  const Range results = take(bytes.results);

  const int experts = task.program.weights[op.gate].count;
  const int chosen = task.width(op.experts);
  const int pairs = task.rows() * chosen;
  // Experts are unevenly loaded, so a tile has room for twice the average.
  const int tokens = tile_tokens(task, std::min(task.rows(), ceil_div(2 * pairs, experts)));
  const Tiling tiling{tokens, std::min(pairs, pairs / tokens + experts), groups};
  task.recording.add({{Shader::group_experts, {experts}},
                      {task.table(), task.value(op.experts)},
                      {groups},
                      {task.row_set, chosen, tokens, 1 + 3 * pairs}});
  Multiplier(task, task.value(op.in), prepared, tiling, 1, chosen)
      .multiply_gated(op.gate, {}, op.activation, op.up, {}, hidden);
  Multiplier(task, hidden, prepared, tiling, chosen, 1).multiply(op.down, {}, results);
  const int width = task.width(op.out);
  task.recording.add({{Shader::mix_experts},
                      {task.table(), results, task.value(op.shares), task.value(op.residual)},
                      {task.value(op.out)},
                      {task.row_set, width, chosen, op.scale, op.residual.has_value()},
                      {ceil_div(width, 128), task.rows(), 1}});
}

}  // namespace suri::vulkan
