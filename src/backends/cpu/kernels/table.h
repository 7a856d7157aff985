#pragma once

// Collects the kernels of the instruction set whose primitives have been included.

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/float_matrix.h"
#include "backends/cpu/kernels/integer_matrix.h"
#include "backends/cpu/kernels/rows.h"

namespace suri::cpu::SURI_ISA {

template <class Matrix>
constexpr MatrixKernels kMatrixKernels = {Matrix::strip_bytes, Matrix::pack,    Matrix::read_row,
                                          Matrix::input_bytes, Matrix::prepare, Matrix::multiply};

template <class... Blocks>
MatrixKernels find_matrix_kernels(WeightType type, BlockList<Blocks...> /*list*/) {
  if (type == WeightType::F16) return kMatrixKernels<FloatMatrix<Half>>;
  if (type == WeightType::BF16) return kMatrixKernels<FloatMatrix<BrainFloat>>;
  MatrixKernels found = kMatrixKernels<FloatMatrix<float>>;
  ((found = type == Blocks::kType ? kMatrixKernels<IntegerMatrix<Blocks>> : found), ...);
  return found;
}

inline MatrixKernels matrix(WeightType type) { return find_matrix_kernels(type, AllBlocks{}); }

inline constexpr Kernels kKernels = {kName,     kStripRows,   matrix,  finish,
                                     normalize, add_scaled,   softmax, rotate,
                                     to_halves, decode_strip, attend,  merge};

}  // namespace suri::cpu::SURI_ISA
