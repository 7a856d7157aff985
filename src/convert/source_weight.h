#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "formats/gguf.h"

namespace suri {

/// A tensor of the output, as a view of mapped source tensors. Nothing is read until it is written.
struct SourceWeight {
  std::string name;
  /// Outermost first.
  std::vector<int64_t> shape;
  /// Of equal size. The weight is one after another, which is how experts are stacked.
  std::vector<Tensor> pieces;
  /// The one piece holds this matrix by columns.
  bool transposed = false;
  /// If not zero, each head of this many outputs has its two halves interleaved. Checkpoints rotate
  /// output `i` with `i + head / 2`, where GGUF's llama rotates neighbours.
  int64_t interleaved_head = 0;
  /// Added to every value.
  float offset = 0;

  /// A tensor as it stands.
  static SourceWeight of(const Tensor& tensor);
  /// A vector of numbers that were worked out rather than read.
  static SourceWeight of(std::string name, std::span<const float> values);

  /// The weight is read in rows: the last dimension, or single values of an interleaved bias.
  int64_t row_values() const;
  int64_t rows() const;
  /// Decodes whole rows, starting at `first`, until `values` is full.
  void read_rows(int64_t first, std::span<float> values) const;
};

/// What a conversion writes, before the types are chosen.
struct SourceModel {
  Metadata metadata;
  std::vector<SourceWeight> weights;

  /// Null if there is no such weight.
  const SourceWeight* find(std::string_view name) const;
};

/// Rows `first` to `first + count` of a tensor, whose outer dimensions count as one.
Tensor slice_rows(const Tensor& tensor, int64_t first, int64_t count);

}  // namespace suri
