#pragma once

#include <span>
#include <vector>

#include "backends/cpu/context.h"
#include "program/cut.h"

namespace suri::cpu {

/// A weight as the CPU holds it. Strips are numbered through all its stacked matrices; the first
/// `packed_strips` are repacked, and the others are still rows in the file's layout.
struct Matrix {
  /// The strips of each stacked matrix that one memory node's threads read, and that it holds.
  /// Whichever experts a step uses, every node then has its part of them.
  struct Band {
    int first = 0;
    int strips = 0;
    std::byte* packed = nullptr;  // [stacked][strips]
  };

  int64_t all_strips() const { return int64_t{strips} * source->count; }
  /// The bytes of all the rows before a strip.
  size_t row_offset(int64_t strip) const;
  void pack(int64_t strip, std::byte* to) const;
  int64_t packed_strips_in(const Band& band) const;
  std::byte* packed_strip(int stacked, int index) const;
  /// A strip that is not repacked is packed into `scratch`.
  const std::byte* strip(int stacked, int index, std::byte* scratch) const;
  void read_row(int row, float* values) const;

  const Weight* source = nullptr;
  MatrixKernels kernels{};
  int strip_rows = 0;
  int strips = 0;  // in one of the stacked matrices
  size_t strip_bytes = 0;
  int64_t packed_strips = 0;
  std::vector<Band> bands;  // one for each team of threads, or just one
  const std::byte* rows = nullptr;
};

/// The weights that one cut uses, but for any table of n-grams.
///
/// Matrices are repacked, and grow only by the padding of their strips. Two things keep the file's
/// layout: tables that are only looked up in, of which most pages are never read, and whatever lies
/// beyond `resident_share` of each matrix, which is packed a strip at a time as it is used.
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
  /// Takes a matrix's memory from each band's region, and from one more for a copy of its rows.
  std::vector<std::span<std::byte>> carve(Matrix& matrix, std::vector<Carver>& regions) const;
  std::vector<Carver> reserve_regions();
  void fill(const Matrix& matrix, std::byte* copy) const;

  const Context& context_;
  std::vector<Matrix> matrices_;  // by `WeightId`; those of other cuts have no source
  /// With no resident share, nothing is copied or locked, whatever the options say.
  bool is_all_in_file_;
  uint64_t resident_bytes_ = 0;
  uint64_t streamed_bytes_ = 0;
  Mapping memory_;
};

}  // namespace suri::cpu
