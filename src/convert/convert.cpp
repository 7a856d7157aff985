#include "convert/convert.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/os/machine.h"
#include "base/output_file.h"
#include "base/thread_pool.h"
#include "convert/import.h"
#include "convert/type_mix.h"
#include "formats/bytes.h"
#include "formats/gguf_writer.h"
#include "quant/encode.h"
#include "suri/cancel.h"

namespace suri {
namespace {

/// Values encoded between two writes, which bounds the memory in use.
constexpr int64_t kChunkValues = 4 << 20;
/// Values that a thread decodes at once: few enough to stay in its cache.
constexpr int64_t kTileValues = 32 << 10;
/// The `general.file_type` of a model whose experts are in MXFP4, whatever the rest is in.
constexpr uint32_t kMxfp4FileType = 38;

bool is_quantized(WeightType type) { return type_info(type).block_values > 1; }

SourceModel open_gguf(const std::filesystem::path& source, const std::filesystem::path& output) {
  Gguf file = Gguf::open(source);
  refuse_input_as_output(output, file.parts);
  SourceModel model{std::move(file.metadata)};
  for (const Tensor& tensor : file.tensors) model.weights.push_back(SourceWeight::of(tensor));
  return model;
}

/// The type that holds a weight exactly.
WeightType own_type(const SourceWeight& weight) {
  const WeightType first = weight.pieces.front().type;
  const auto is_same = [first](const Tensor& piece) { return piece.type == first; };
  return std::all_of(weight.pieces.begin(), weight.pieces.end(), is_same) ? first : WeightType::F32;
}

/// With no `file_type`, matrices keep their own types.
std::vector<PlannedTensor> plan(const SourceModel& model, const FileType* file_type,
                                bool from_checkpoint) {
  std::optional<TypeMix> mix;
  if (file_type != nullptr) mix.emplace(model, *file_type);
  std::vector<PlannedTensor> tensors;
  bool requantizes = false;
  for (const SourceWeight& weight : model.weights) {
    const WeightType own = own_type(weight);
    WeightType type = from_checkpoint ? WeightType::F32 : own;
    if (is_quantizable(weight)) type = mix ? mix->choose(weight) : own;
    if (weight.mxfp4_scales) type = WeightType::MXFP4;
    requantizes |= type != own && is_quantized(own) && is_quantized(type);
    tensors.push_back({weight.name, type, weight.shape});
  }
  if (requantizes) {
    warn("the source is already quantized; its original weights would give a better result");
  }
  return tensors;
}

void check_range(const SourceWeight& weight, std::span<const float> values, WeightType type) {
  const float limit = largest_encodable(type);
  for (const float value : values) {
    if (std::abs(value) <= limit) continue;
    const std::string name = abridged(weight.pieces.front().name);
    if (!std::isfinite(value)) fail("tensor {} holds {}; the model is damaged", name, value);
    fail("tensor {} holds {}, which is too large for {}; convert to BF16 or F32", name, value,
         type_info(type).name);
  }
}

void encode_rows(const SourceWeight& weight, WeightType type, int64_t first, int64_t count,
                 std::byte* target) {
  if (weight.mxfp4_scales) return weight.repack_rows(first, count, target);
  const int64_t width = weight.row_values();
  const int64_t tile_rows = std::min(count, ceil_div(kTileValues, width));
  std::vector<float> tile(tile_rows * width);
  for (int64_t row = 0; row < count; row += tile_rows) {
    const auto values = std::span(tile).first(std::min(tile_rows, count - row) * width);
    weight.read_rows(first + row, values);
    check_range(weight, values, type);
    quantize(type, values, target + type_info(type).bytes(row * width));
  }
}

void write_weight(const SourceWeight& weight, WeightType type, ThreadPool& pool,
                  const ByteSink& sink) {
  const int64_t width = weight.row_values();
  const size_t row_bytes = type_info(type).bytes(width);
  const int64_t chunk_rows = ceil_div(kChunkValues, width);
  // Any other quantized weight is from a GGUF file, and needs no rearranging.
  const bool is_copy = !weight.mxfp4_scales && is_quantized(type) && type == own_type(weight);
  std::vector<std::byte> chunk;
  for (int64_t first = 0; first < weight.rows(); first += chunk_rows) {
    const int64_t rows = std::min(chunk_rows, weight.rows() - first);
    if (is_copy) {
      sink(slice_rows(weight.pieces.front(), first, rows).data);
    } else {
      chunk.resize(rows * row_bytes);
      pool.for_ranges(rows, ceil_div(kTileValues, width), [&](int64_t begin, int64_t end, int) {
        encode_rows(weight, type, first + begin, end - begin, &chunk[begin * row_bytes]);
      });
      sink(chunk);
    }
    for (const Tensor& piece : weight.pieces) piece.file->evict(piece.data);
    if (const auto& scales = weight.mxfp4_scales) scales->file->evict(scales->data);
  }
}

}  // namespace

std::string conversion_type(std::string_view type) {
  return std::string(find_file_type(type).name);
}

void convert_model(const std::filesystem::path& source, const std::filesystem::path& output,
                   std::string_view type, const Progress& progress) {
  const FileType* file_type = type.empty() ? nullptr : &find_file_type(type);
  check_output(output, {source});
  CancelScope::check();
  std::error_code unreadable;
  const bool from_checkpoint = is_directory(source, unreadable);
  SourceModel model = from_checkpoint ? import_folder(source) : open_gguf(source, output);
  const std::vector<PlannedTensor> tensors = plan(model, file_type, from_checkpoint);
  if (file_type != nullptr || from_checkpoint) {
    const FileType& label = file_type != nullptr ? *file_type : own_file_type(model);
    model.metadata.set_uint32("general.quantization_version", 2);
    const bool has_mxfp4 = std::ranges::any_of(
        model.weights, [](const SourceWeight& weight) { return weight.mxfp4_scales.has_value(); });
    model.metadata.set_uint32("general.file_type", has_mxfp4 ? kMxfp4FileType : label.id);
  }

  uint64_t done = 0;
  uint64_t total = 0;
  for (const PlannedTensor& tensor : tensors) total += tensor.bytes();
  const auto advance = [&](uint64_t bytes) {
    done += bytes;
    if (progress) progress("converting", done, total);
    CancelScope::check();
  };
  advance(0);
  ThreadPool pool(os::usable_cores());
  write_gguf(output, std::move(model.metadata), tensors, [&](size_t index, const ByteSink& sink) {
    write_weight(model.weights[index], tensors[index].type, pool, [&](auto bytes) {
      sink(bytes);
      advance(bytes.size());
    });
  });
}

}  // namespace suri
