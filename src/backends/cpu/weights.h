#pragma once

#include <vector>

#include "backends/cpu/context.h"
#include "program/cut.h"

namespace suri::cpu {

/// A weight as the CPU holds it. Strips are numbered through all its stacked matrices; the first
/// `packed_strips` are repacked, and the others are still rows in the file's layout.
struct Matrix {
  int64_t all_strips() const { return int64_t{strips} * source->count; }
  /// Where a strip's first row lies in the file's layout, or with `all_strips()`, the end.
  size_t row_offset(int64_t strip) const;
  void pack(int64_t strip, std::byte* to) const;
  /// A strip that is not repacked is packed into `scratch`.
  const std::byte* strip(int stacked, int index, std::byte* scratch) const;
  void read_row(int row, float* values) const;

  const Weight* source = nullptr;
  MatrixKernels kernels{};
  int strip_rows = 0;
  int strips = 0;  // in one of the stacked matrices
  size_t strip_bytes = 0;
  int64_t packed_strips = 0;
  const std::byte* packed = nullptr;
  const std::byte* rows = nullptr;
};

/// The weights that one cut uses.
///
/// Matrices are repacked, which leaves their size as it is. These keep the file's layout: tables
/// that are only looked up in, of which most pages are never read; codebook formats, which would
/// grow several times; and whatever lies beyond `resident_share` of each matrix. The last two are
/// packed a strip at a time as they are used.
class Weights {
 public:
  /// Takes no memory yet.
  Weights(const Context& context, const Program& program, const Cut& cut, double resident_share);

  /// What should stay in memory, as a copy or as pages of the file, and what need not.
  uint64_t resident_bytes() const { return resident_bytes_; }
  uint64_t streamed_bytes() const { return streamed_bytes_; }
  void load(const Progress& progress);

  const Matrix& operator[](WeightId id) const { return matrices_[id]; }

 private:
  uint64_t own_bytes(const Matrix& matrix) const;
  void fill(Matrix& matrix, std::byte* memory) const;

  const Context& context_;
  std::vector<Matrix> matrices_;  // by `WeightId`; those of other cuts have no source
  uint64_t resident_bytes_ = 0;
  uint64_t streamed_bytes_ = 0;
  Mapping memory_;
};

}  // namespace suri::cpu
