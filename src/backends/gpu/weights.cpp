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

std::vector<float> list_pairs(const Rotation& rotation) {
  std::vector<float> lists = rotation.frequencies;
  const std::vector<float>& long_frequencies = rotation.frequencies_for(true);
  lists.insert(lists.end(), long_frequencies.begin(), long_frequencies.end());
  lists.insert(lists.end(), rotation.axes.begin(), rotation.axes.end());
  return lists;
}

void upload_bundle(Stream& stream, const Program& program, const AdapterBundle& bundle,
                   Range target) {
  stream.upload(target, std::as_bytes(std::span(bundle.bands)));
  for (int band = 0; band < bundle.count(); ++band) {
    const std::vector<std::byte> octets = bundle.pack(program, band);
    stream.upload(target.part(uint64_t{kVectorBytes} * bundle.bands[band].down, octets.size()),
                  octets);
    if (band + 1 < bundle.bands[band].term_end) continue;
    for (const WeightId id : {bundle.sources[band].term->down, bundle.sources[band].term->up}) {
      const Weight& weight = program.weights[id];
      if (weight.file) weight.file->evict(weight.bytes_around(0, 0, weight.rows));
    }
  }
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
    if (const auto* adapt = std::get_if<Adapt>(&instruction.operation)) {
      plan_bundles(*adapt);
    } else {
      for (const WeightId id : used.matrices) plan_pieces(id);
    }
    std::vector<const std::vector<float>*> vectors = constants_of(program, instruction.operation);
    if (const std::optional<RotationId> id = used.rotation) {
      vectors.push_back(&(pair_lists_[*id] = list_pairs(program.rotations[*id])));
    }
    for (const std::vector<float>* floats : vectors) {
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

void Weights::plan_bundles(const Adapt& op) {
  for (AdapterBundle& bundle : bundle_adapters(program_, op, arena_.largest())) {
    const Arena::Slot slot = arena_.plan(bundle.bytes, "8 ranks of an adapter");
    bundles_[&op].push_back({std::move(bundle), slot});
  }
}

void Weights::upload_constants(Stream& stream) const {
  for (const auto& [floats, offset] : constant_offsets_) {
    stream.upload(copy_of(*floats).value(), std::as_bytes(std::span(*floats)));
  }
}

void Weights::load(Driver& driver, Stream& stream, const Progress& progress) {
  arena_.allocate(driver);
  upload_constants(stream);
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
  for (const auto& [op, bundles] : bundles_) {
    for (const Bundle& bundle : bundles) {
      upload_bundle(stream, program_, bundle, range(bundle));
      done += bundle.slot.bytes;
      if (progress) progress("loading", done, bytes());
    }
  }
}

std::optional<Range> Weights::copy_of(const std::vector<float>& floats) const {
  if (floats.empty()) return {};
  return constants().part(constant_offsets_.at(&floats), floats.size() * sizeof(float));
}

}  // namespace suri::gpu
