#include "convert/source_weight.h"

#include <cstring>
#include <utility>

namespace suri {
namespace {

void read_columns(const Tensor& matrix, int64_t first, std::span<float> values) {
  const int64_t height = matrix.shape[0];
  const TypeInfo& type = type_info(matrix.type);
  std::vector<float> run(values.size() / height);
  for (int64_t row = 0; row < height; ++row) {
    dequantize(matrix.type, &matrix.data[type.bytes(row * matrix.shape[1] + first)], run);
    for (size_t column = 0; column < run.size(); ++column)
      values[column * height + row] = run[column];
  }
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

int64_t SourceWeight::row_values() const {
  return shape.size() == 1 && interleaved_head != 0 ? 1 : shape.back();
}

int64_t SourceWeight::rows() const {
  int64_t values = 1;
  for (const int64_t size : shape) values *= size;
  return values / row_values();
}

void SourceWeight::read_rows(int64_t first, std::span<float> values) const {
  if (transposed) return read_columns(pieces.front(), first, values);
  const int64_t width = row_values();
  const int64_t piece_rows = rows() / std::ssize(pieces);
  for (int64_t i = 0; i < std::ssize(values) / width; ++i) {
    int64_t row = first + i;
    if (interleaved_head != 0) {
      const int64_t in_head = row % interleaved_head;
      row += in_head % 2 * (interleaved_head / 2) + in_head / 2 - in_head;
    }
    const Tensor& piece = pieces[row / piece_rows];
    const size_t start = type_info(piece.type).bytes(row % piece_rows * width);
    dequantize(piece.type, &piece.data[start], values.subspan(i * width, width));
  }
  if (offset == 0) return;
  for (float& value : values) value += offset;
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
