#include "backends/gpu/weights.h"

#include <algorithm>

#include <concepts>
#include "backends/gpu/weight_layout.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/os/machine.h"
#include "base/thread_pool.h"
#include "program/fields.h"

namespace suri::gpu {
namespace {

std::vector<const std::vector<float>*> constants_of(const Program& program,
                                                    const Operation& operation) {
  std::vector<const std::vector<float>*> vectors;
  const auto on_index = [&](Role role, int index) {
    if (role == Role::matrix) vectors.push_back(&program.weights[index].scales);
    if (role != Role::rotation) return;
    const Rotation& rotation = program.rotations[index];
    vectors.insert(vectors.end(), {&rotation.frequencies, &rotation.long_frequencies});
  };
  const auto on_setting = [&]<class Setting>(const Setting& setting) {
    if constexpr (std::same_as<Setting, Normalizer>) {
      vectors.insert(vectors.end(), {&setting.gain, &setting.bias});
    } else if constexpr (std::same_as<Setting, std::vector<float>>) {
      vectors.push_back(&setting);
    }
  };
  visit_fields(operation, on_index, on_setting);
  return vectors;
}

/// Packs a piece straight into the staging memory.
void upload_piece(Stream& stream, ThreadPool& threads, const Weight& weight,
                  const Weights::Piece& piece, Range target) {
  const uint64_t each = strip_bytes(weight);
  const auto at_once = static_cast<int>(stream.staging_bytes() / each);
  if (at_once == 0) fail("a weight with {} columns is too wide for a GPU", weight.columns);
  const int strips = ceil_div(piece.rows, kStripRows);
  uint64_t offset = 0;
  for (int matrix = piece.first_matrix; matrix < piece.first_matrix + piece.matrices; ++matrix) {
    for (int first = 0; first < strips; first += at_once) {
      const int count = std::min(at_once, strips - first);
      stream.upload(target.part(offset, count * each), [&](std::byte* staged) {
        pack_strips(threads, weight, matrix, piece.first_row / kStripRows + first, count, staged);
      });
      offset += count * each;
    }
  }
}

}  // namespace

Weights::Weights(const Traits& traits, const Program& program, const Cut& cut)
    : program_(program), arena_("the weights", Memory::device, traits.buffer_bytes) {
  uint64_t constant_bytes = 0;
  for (const Instruction& instruction : cut.instructions(program)) {
    const Operands used = operands(instruction.operation);
    for (const WeightId id : used.tables) plan_pieces(id);
    for (const WeightId id : used.matrices) plan_pieces(id);
    for (const std::vector<float>* floats : constants_of(program, instruction.operation)) {
      if (!floats->empty() && constant_offsets_.emplace(floats, constant_bytes).second) {
        constant_bytes += padded(floats->size() * sizeof(float));
      }
    }
  }
  constants_ = arena_.plan(constant_bytes, "the model's gains and biases");
}

void Weights::plan_pieces(WeightId id) {
  std::vector<Piece>& pieces = pieces_[id];
  if (!pieces.empty()) return;
  const Weight& weight = program_.weights[id];
  const uint64_t each = strip_bytes(weight);
  const int strips = ceil_div(weight.rows, kStripRows);
  const int most_matrices = arena_.how_many_fit(weight.count, strips * each);
  const int most_rows = arena_.how_many_fit(strips, each) * kStripRows;
  for (int matrix = 0; matrix < weight.count; matrix += most_matrices) {
    for (int row = 0; row < weight.rows; row += most_rows) {
      const int matrices = std::min(most_matrices, weight.count - matrix);
      const int rows = std::min(most_rows, weight.rows - row);
      const uint64_t bytes = each * matrices * ceil_div(rows, kStripRows);
      pieces.push_back({matrix, matrices, row, rows, arena_.plan(bytes, "16 rows of a weight")});
    }
  }
}

void Weights::load(Driver& driver, Stream& stream, const Progress& progress) {
  arena_.allocate(driver);
  for (const auto& [floats, offset] : constant_offsets_) {
    stream.upload(copy_of(*floats).value(), std::as_bytes(std::span(*floats)));
  }
  // Starting threads would take longer than packing a few megabytes.
  ThreadPool threads(bytes() > stream.staging_bytes() / 4 ? os::usable_cores() : 1);
  uint64_t done = constants_.bytes;
  for (const auto& [id, pieces] : pieces_) {
    for (const Piece& piece : pieces) {
      upload_piece(stream, threads, program_.weights[id], piece, range(piece));
      done += piece.slot.bytes;
      if (progress) progress("loading", done, bytes());
    }
  }
}

std::optional<Range> Weights::copy_of(const std::vector<float>& floats) const {
  if (floats.empty()) return {};
  return constants().part(constant_offsets_.at(&floats), floats.size() * sizeof(float));
}

}  // namespace suri::gpu
