#include "backends/vulkan/weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/thread_pool.h"

namespace suri::vulkan {
namespace {

using Floats = std::vector<float>;

void append_gains_and_biases(const Normalizer& norm, Floats& floats) {
  for (size_t i = 0; i < norm.gain.size(); ++i) {
    floats.push_back(norm.gain[i]);
    floats.push_back(norm.bias.empty() ? 0 : norm.bias[i]);
  }
}

std::vector<Floats> constants_of(const Program& program, const Operation& operation) {
  std::vector<Floats> vectors;
  if (const auto* norm = std::get_if<Norm>(&operation)) {
    append_gains_and_biases(norm->normalizer, vectors.emplace_back());
  } else if (const auto* linear = std::get_if<Linear>(&operation)) {
    for (const Linear::Part& part : linear->parts) vectors.push_back(part.affine.bias);
  } else if (const auto* gated = std::get_if<GatedLinear>(&operation)) {
    vectors = {gated->gate.bias, gated->up.bias};
  } else if (const auto* store = std::get_if<RopeStore>(&operation)) {
    const size_t head_size = program.states[store->state].key_size;
    Floats& floats = vectors.emplace_back();
    if (store->query_norm) append_gains_and_biases(*store->query_norm, floats);
    floats.resize(2 * head_size);
    if (store->key_norm) append_gains_and_biases(*store->key_norm, floats);
    floats.resize(4 * head_size);
    for (const bool is_long : {false, true}) {
      if (!store->rotation) break;
      const Floats& frequencies = program.rotations[*store->rotation].frequencies_for(is_long);
      floats.insert(floats.end(), frequencies.begin(), frequencies.end());
    }
  }
  return vectors;
}

/// Packs a piece straight into the staging buffer.
void upload_piece(Queue& queue, ThreadPool& threads, const Weight& weight,
                  const Weights::Piece& piece, Range target) {
  const uint64_t strip_bytes = gpu::WeightLayout::of(weight.type).strip_bytes(weight.columns);
  const auto slice_strips = static_cast<int>(queue.staging_bytes() / strip_bytes);
  if (slice_strips == 0) fail("a weight with {} columns is too wide for Vulkan", weight.columns);
  const int strips = ceil_div(piece.rows, gpu::kStripRows);
  uint64_t offset = 0;
  for (int matrix = piece.first_matrix; matrix < piece.first_matrix + piece.matrices; ++matrix) {
    for (int first = 0; first < strips; first += slice_strips) {
      const int count = std::min(slice_strips, strips - first);
      std::byte* staged = queue.stage(target.part(offset, count * strip_bytes));
      offset += count * strip_bytes;
      gpu::pack_strips(threads, weight, matrix, piece.first_row / gpu::kStripRows + first, count,
                       staged);
    }
  }
}

}  // namespace

Weights::Weights(const Limits& limits, const Program& program, const Cut& cut)
    : program_(program), arena_(limits) {
  for (const Instruction& instruction : cut.instructions(program)) {
    const Operands used = operands(instruction.operation);
    for (const WeightId id : used.tables) plan_pieces(id);
    for (const WeightId id : used.matrices) plan_pieces(id);
    for (const Floats& floats : constants_of(program, instruction.operation)) {
      constants_[&instruction.operation].push_back(
          arena_.plan(floats.size() * sizeof(float), "a bias"));
    }
  }
}

void Weights::plan_pieces(WeightId id) {
  std::vector<Piece>& pieces = pieces_[id];
  if (!pieces.empty()) return;
  const Weight& weight = program_.weights[id];
  const uint64_t strip_bytes = gpu::WeightLayout::of(weight.type).strip_bytes(weight.columns);
  const auto most_strips = static_cast<int>(std::max<uint64_t>(1, arena_.largest() / strip_bytes));
  const int matrix_strips = ceil_div(weight.rows, gpu::kStripRows);
  const int most_matrices = std::max(1, most_strips / matrix_strips);
  const int most_rows = std::min(most_strips, matrix_strips) * gpu::kStripRows;
  for (int matrix = 0; matrix < weight.count; matrix += most_matrices) {
    for (int row = 0; row < weight.rows; row += most_rows) {
      const int matrices = std::min(most_matrices, weight.count - matrix);
      const int rows = std::min(most_rows, weight.rows - row);
      const uint64_t bytes = strip_bytes * matrices * ceil_div(rows, gpu::kStripRows);
      pieces.push_back({matrix, matrices, row, rows, arena_.plan(bytes, "16 rows of a weight")});
    }
  }
  if (!weight.scales.empty()) {
    scales_[id] = arena_.plan(weight.scales.size() * sizeof(float), "a weight's scales");
  }
}

std::optional<Range> Weights::scales(WeightId id) const {
  if (!scales_.contains(id)) return {};
  return arena_[scales_.at(id)];
}

void Weights::load(Context& context, const Progress& progress) {
  arena_.allocate(context.device);
  for (const auto& [id, slot] : scales_) {
    const Floats& scales = program_.weights[id].scales;
    context.queue.upload(arena_[slot].part(0, scales.size() * sizeof(float)), scales.data());
  }
  for (const auto& [operation, slots] : constants_) {
    const std::vector<Floats> vectors = constants_of(program_, *operation);
    for (size_t i = 0; i < slots.size(); ++i) {
      context.queue.upload(arena_[slots[i]].part(0, vectors[i].size() * sizeof(float)),
                           vectors[i].data());
    }
  }
  // Starting threads would take longer than packing a few megabytes.
  ThreadPool threads(bytes() > context.queue.staging_bytes() / 4 ? os::usable_cores() : 1);
  uint64_t left = 0;
  for (const auto& [id, pieces] : pieces_) {
    for (const Piece& piece : pieces) left += piece.slot.bytes;
  }
  for (const auto& [id, pieces] : pieces_) {
    for (const Piece& piece : pieces) {
      upload_piece(context.queue, threads, program_.weights[id], piece, range(piece));
      left -= piece.slot.bytes;
      if (progress) progress("loading", bytes() - left, bytes());
    }
  }
  context.queue.run();
}

Words Weights::kernel_constants(WeightType type) {
  const gpu::WeightLayout& layout = gpu::WeightLayout::of(type);
  const auto table = std::bit_cast<std::array<uint32_t, 4>>(layout.table);
  return {layout.family,
          layout.low_bits,
          layout.high_bits,
          layout.zero,
          table[0],
          table[1],
          table[2],
          table[3],
          layout.groups,
          layout.has_min,
          layout.factor_bits,
          layout.scale_zero,
          layout.block_chunks,
          layout.scale_bits,
          layout.unit};
}

}  // namespace suri::vulkan
