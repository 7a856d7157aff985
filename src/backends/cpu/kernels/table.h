#pragma once

// Collects the kernels of the instruction set whose primitives have been included.

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/block_scores.h"
#include "backends/cpu/kernels/float_matrix.h"
#include "backends/cpu/kernels/integer_matrix.h"
#include "backends/cpu/kernels/recurrence.h"
#include "backends/cpu/kernels/rows.h"
#include "backends/cpu/kernels/small_float_matrix.h"

namespace suri::cpu::SURI_ISA {

template <class Layout, class Product>
constexpr MatrixKernels kMatrixKernels = {
    Layout::strip_bytes,  Layout::pack,     Layout::read_row, Layout::read_panel,
    Product::input_bytes, Product::prepare, Product::multiply};

template <template <class> class Schedule, class... Blocks>
MatrixKernels integer_kernels(WeightType type, BlockList<Blocks...> /*list*/) {
  MatrixKernels found{};
  ((found = type == Blocks::kType
                ? kMatrixKernels<IntegerLayout<Blocks>, IntegerMatrix<Blocks, Schedule>>
                : found),
   ...);
  return found;
}

template <template <class> class Schedule = LaneSchedule>
MatrixKernels matrix(WeightType type, bool /*exact*/) {
  switch (type) {
    case WeightType::F32:
      return kMatrixKernels<FloatLayout<float>, FloatMatrix<float>>;
    case WeightType::F16:
      return kMatrixKernels<FloatLayout<Half>, FloatMatrix<Half>>;
    case WeightType::BF16:
      return kMatrixKernels<FloatLayout<BrainFloat>, FloatMatrix<BrainFloat>>;
    case WeightType::F8_E4M3:
      return kMatrixKernels<SmallFloatMatrix::Layout, SmallFloatMatrix>;
    default:
      return integer_kernels<Schedule>(type, AllBlocks{});
  }
}

inline constexpr Kernels kKernels = {
    kName,    kStripRows,     matrix<>,     finish, normalize,   add_scaled,   softmax,
    rotate,   to_halves,      decode_strip, attend, merge,       activate_row, gate_row,
    convolve, to_unit_length, scan_gates,   scan,   score_blocks};

}  // namespace suri::cpu::SURI_ISA
