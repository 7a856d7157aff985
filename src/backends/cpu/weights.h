#pragma once

#include <vector>

#include "backends/cpu/context.h"
#include "program/cut.h"

namespace suri::cpu {

/// A weight as the CPU holds it: repacked into strips, or still in the file's layout.
struct Matrix {
  const std::byte* file_row(int matrix, int row) const {
    return data + (static_cast<size_t>(matrix) * source->rows + row) * source->row_bytes();
  }
  const std::byte* strip(int matrix, int index) const {
    return data + (static_cast<size_t>(matrix) * strips + index) * strip_bytes;
  }
  /// Packs one strip out of `rows`, which is one of the stacked matrices in the file's layout.
  void pack(const std::byte* rows, int index, std::byte* strip) const;
  void read_row(int row, float* values) const;

  const Weight* source = nullptr;
  MatrixKernels kernels{};
  int strips = 0;  // in one of the stacked matrices
  size_t strip_bytes = 0;
  bool repacked = false;
  const std::byte* data = nullptr;
};

/// The weights that one cut uses.
///
/// Matrices are repacked, which leaves their size as it is. Two kinds of weight keep the file's
/// layout: tables that are only looked up in, of which most pages are never read, and codebook
/// formats, which would grow several times and so are packed a strip at a time as they are used.
class Weights {
 public:
  /// Takes no memory yet.
  Weights(const Context& context, const Program& program, const Cut& cut);

  /// Those that stay in the file included.
  uint64_t bytes() const { return bytes_; }
  void load(const Progress& progress);

  const Matrix& operator[](WeightId id) const { return matrices_[id]; }

 private:
  uint64_t own_bytes(const Matrix& matrix) const;
  void fill(Matrix& matrix, std::byte* memory) const;

  const Context& context_;
  std::vector<Matrix> matrices_;  // by `WeightId`; those of other cuts have no source
  uint64_t bytes_ = 0;
  Mapping memory_;
};

}  // namespace suri::cpu
