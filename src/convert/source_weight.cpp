#include "convert/source_weight.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "base/elementary.h"
#include "base/error.h"
#include "formats/bytes.h"

namespace suri {
namespace {

int64_t values_in(const std::vector<int64_t>& shape) {
  int64_t values = 1;
  for (const int64_t size : shape) values *= size;
  return values;
}

int64_t source_row(const SourceWeight& weight, int64_t row) {
  return weight.row_order ? weight.row_order(row) : row;
}

/// Decodes values that are next to one another, counting from the start of the first piece.
void read_run(const SourceWeight& weight, int64_t first, std::span<float> values) {
  const int64_t piece_values = values_in(weight.pieces.front().shape);
  const Tensor& piece = weight.pieces[first / piece_values];
  dequantize(piece.type, &piece.data[type_info(piece.type).bytes(first % piece_values)], values);
}

void read_stored_rows(const SourceWeight& weight, int64_t first, std::span<float> values) {
  const int64_t width = weight.row_values();
  std::vector<float> stored(weight.column_order ? weight.pieces.front().shape.back() : 0);
  for (int64_t i = 0; i < std::ssize(values) / width; ++i) {
    const int64_t row = source_row(weight, first + i);
    const auto target = values.subspan(i * width, width);
    if (weight.column_order) {
      read_run(weight, row * std::ssize(stored), stored);
      for (int64_t column = 0; column < width; ++column) {
        target[column] = stored[weight.column_order(column)];
      }
    } else {
      read_run(weight, row * width, target);
    }
  }
}

/// Columns of one matrix are read together, since they share its cache lines.
void read_stored_columns(const SourceWeight& weight, int64_t first, std::span<float> values) {
  const int64_t height = weight.row_values();
  const int64_t columns = weight.pieces.front().shape.back();
  const int64_t count = std::ssize(values) / height;
  for (int64_t done = 0; done < count;) {
    const int64_t start = source_row(weight, first + done);
    const int64_t matrix = start / columns;
    std::vector<int64_t> distances;
    for (int64_t i = done; i < count && source_row(weight, first + i) / columns == matrix; ++i) {
      distances.push_back(source_row(weight, first + i) - start);
    }
    std::vector<float> run(distances.back() + 1);
    for (int64_t row = 0; row < height; ++row) {
      read_run(weight, (matrix * height + row) * columns + start % columns, run);
      for (int64_t i = 0; i < std::ssize(distances); ++i) {
        values[(done + i) * height + row] = run[distances[i]];
      }
    }
    done += std::ssize(distances);
  }
}

/// What is not finite stays so, and is refused later.
float negative_exponential(float x) {
  if (!std::isfinite(x)) return x;
  return static_cast<float>(-elementary::pow(std::numbers::e, std::clamp(x, -200.0F, 200.0F)));
}

}  // namespace

SourceWeight SourceWeight::of(const Tensor& tensor) {
  return {tensor.name, tensor.shape, {tensor}};
}

SourceWeight SourceWeight::of(std::string name, std::span<const float> values) {
  const auto memory = std::make_shared<const Mapping>(Mapping::of_zeros(values.size_bytes()));
  std::memcpy(memory->data(), values.data(), values.size_bytes());
  return of({std::move(name), WeightType::F32, {std::ssize(values)}, memory->bytes(), memory});
}

int64_t SourceWeight::rows() const { return values_in(shape) / row_values(); }

void SourceWeight::read_rows(int64_t first, std::span<float> values) const {
  (transposed ? read_stored_columns : read_stored_rows)(*this, first, values);
  if (is_log_of_negative) std::ranges::transform(values, values.begin(), negative_exponential);
  if (offset == 0) return;
  for (float& value : values) value += offset;
}

// A checkpoint packs neighbouring codes in a byte. GGUF packs code `i` with `i + 16`, after the
// scale.
void SourceWeight::repack_rows(int64_t first, int64_t count, std::byte* target) const {
  constexpr int kCodeBytes = 16;
  constexpr std::byte kLargestFiniteScale{252};
  const int64_t row_blocks = row_values() / (2 * kCodeBytes);
  const Tensor& scales = mxfp4_scales.value();  // NOLINT(bugprone-unchecked-optional-access)
  for (int64_t row = first; row < first + count; ++row) {
    const int64_t start = source_row(*this, row) * row_blocks;
    for (int64_t block = start; block < start + row_blocks; ++block) {
      if (scales.data[block] > kLargestFiniteScale) {
        fail("tensor {} holds a scale that is too large; the model is damaged",
             abridged(scales.name));
      }
      *target++ = scales.data[block];
      const std::byte* codes = &pieces.front().data[block * kCodeBytes];
      for (int i = 0; i < kCodeBytes / 2; ++i) {
        const std::byte low = codes[i];
        const std::byte high = codes[i + kCodeBytes / 2];
        *target++ = (low & std::byte{0x0F}) | high << 4;
        *target++ = low >> 4 | (high & std::byte{0xF0});
      }
    }
  }
}

const SourceWeight* SourceModel::find(std::string_view name) const {
  for (const SourceWeight& weight : weights) {
    if (weight.name == name) return &weight;
  }
  return nullptr;
}

Tensor slice_rows(const Tensor& tensor, int64_t first, int64_t count) {
  const int64_t width = tensor.shape.back();
  const size_t row_bytes = type_info(tensor.type).bytes(width);
  const auto data = tensor.data.subspan(first * row_bytes, count * row_bytes);
  return {tensor.name, tensor.type, {count, width}, data, tensor.file};
}

}  // namespace suri
