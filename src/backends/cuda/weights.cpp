#include "backends/cuda/weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/machine.h"

namespace suri::cuda {
namespace {

std::vector<const std::vector<float>*> vectors_of(const Program& program,
                                                  const Operation& operation) {
  std::vector<const std::vector<float>*> vectors;
  const auto add = [&](const Normalizer& norm) {
    vectors.insert(vectors.end(), {&norm.gain, &norm.bias});
  };
  if (const auto* norm = std::get_if<Norm>(&operation)) {
    add(norm->normalizer);
  } else if (const auto* linear = std::get_if<Linear>(&operation)) {
    for (const Linear::Part& part : linear->parts) vectors.push_back(&part.affine.bias);
  } else if (const auto* gated = std::get_if<GatedLinear>(&operation)) {
    vectors = {&gated->gate.bias, &gated->up.bias};
  } else if (const auto* store = std::get_if<RopeStore>(&operation)) {
    if (store->query_norm) add(*store->query_norm);
    if (store->key_norm) add(*store->key_norm);
    if (store->rotation) {
      const Rotation& rotation = program.rotations[*store->rotation];
      vectors.insert(vectors.end(), {&rotation.frequencies, &rotation.long_frequencies});
    }
  }
  for (const WeightId id : operands(operation).matrices) {
    vectors.push_back(&program.weights[id].scales);
  }
  return vectors;
}

uint64_t packed_bytes(const Weight& weight) {
  return uint64_t{strip_bytes(weight)} * strips_in_matrix(weight) * weight.count;
}

/// Packs straight into the pinned memory.
void upload_weight(Stream& stream, ThreadPool& threads, const Weight& weight, std::byte* target) {
  const uint64_t each = strip_bytes(weight);
  const auto at_once = static_cast<int>(Stream::kStagingBytes / each);

  for (int matrix = 0; matrix < weight.count; ++matrix) {
    for (int first = 0; first < strips_in_matrix(weight); first += at_once) {
      const int count = std::min(at_once, strips_in_matrix(weight) - first);
      stream.upload(target, count * each, [&](std::byte* staged) {
        gpu::pack_strips(threads, weight, matrix, first, count, staged);
      });
      target += count * each;
    }
  }
}

}  // namespace

uint32_t strip_bytes(const Weight& weight) {
  const uint64_t bytes = gpu::WeightLayout::of(weight.type).strip_bytes(weight.columns);
  if (bytes > Stream::kStagingBytes) {
    fail("a weight with {} columns is too wide for CUDA", weight.columns);
  }
  return bytes;
}

int strips_in_matrix(const Weight& weight) { return ceil_div(weight.rows, gpu::kStripRows); }

int pieces_in_row(const Weight& weight) {
  const gpu::WeightLayout& layout = gpu::WeightLayout::of(weight.type);
  return ceil_div(weight.columns, layout.is_quantized() ? gpu::kChunkColumns
                                                        : float_piece_columns(layout.low_bits));
}

Weights::Weights(const Program& program, const Cut& cut) : program_(program) {
  for (const Instruction& instruction : cut.instructions(program)) {
    Operands used = operands(instruction.operation);
    used.matrices.insert(used.matrices.end(), used.tables.begin(), used.tables.end());
    for (const WeightId id : used.matrices) {
      if (!strips_.contains(id)) strips_[id] = arena_.plan(packed_bytes(program.weights[id]));
    }
    for (const std::vector<float>* floats : vectors_of(program, instruction.operation)) {
      if (!vectors_.contains(floats)) {
        vectors_[floats] = arena_.plan(floats->size() * sizeof(float));
      }
    }
  }
}

void Weights::load(const Device& device, Stream& stream, const Progress& progress) {
  memory_ = device.allocate(bytes(), "the weights");
  arena_.place_at(memory_.get());
  for (const auto& [floats, offset] : vectors_) {
    stream.upload(arena_.at(offset), std::as_bytes(std::span(*floats)));
  }
  // Starting threads would take longer than packing a few megabytes.
  ThreadPool threads(bytes() > Stream::kStagingBytes / 4 ? os::usable_cores() : 1);
  uint64_t left = 0;
  for (const auto& [id, offset] : strips_) left += packed_bytes(program_.weights[id]);
  for (const auto& [id, offset] : strips_) {
    upload_weight(stream, threads, program_.weights[id], arena_.at(offset));
    left -= packed_bytes(program_.weights[id]);
    if (progress) progress("loading", bytes() - left, bytes());
  }
}

const float* Weights::copy_of(const std::vector<float>& floats) const {
  return floats.empty() ? nullptr : arena_.at<float>(vectors_.at(&floats));
}

DeviceNormalizer Weights::copy_of(const Normalizer& normalizer) const {
  return {copy_of(normalizer.gain), copy_of(normalizer.bias), normalizer.epsilon,
          normalizer.kind == Normalizer::Kind::layer};
}

}  // namespace suri::cuda
