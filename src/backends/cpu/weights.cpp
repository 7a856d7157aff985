#include "backends/cpu/weights.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/log.h"

namespace suri::cpu {
namespace {

/// How much of a file is read before its pages are given back, so that a model is never held twice.
constexpr size_t kSliceBytes = size_t{16} << 20;

void evict(const Weight& weight, const std::byte* begin, const std::byte* end) {
  if (weight.file) weight.file->evict({begin, end});
}

}  // namespace

void Matrix::pack(const std::byte* rows, int index, std::byte* strip) const {
  const int first = index * kStripRows;
  kernels.pack(rows + first * source->row_bytes(), std::min(kStripRows, source->rows - first),
               source->columns, strip);
}

void Matrix::read_row(int row, float* values) const {
  if (repacked) {
    kernels.read_row(strip(0, row / kStripRows), source->columns, row % kStripRows, values);
  } else {
    dequantize(source->type, file_row(0, row), {values, static_cast<size_t>(source->columns)});
  }
}

Weights::Weights(const Context& context, const Program& program, const Cut& cut)
    : context_(context), matrices_(program.weights.size()) {
  const auto describe = [&](WeightId id) -> Matrix& {
    Matrix& matrix = matrices_[id];
    matrix.source = &program.weights[id];
    matrix.kernels = context.kernels.matrix(matrix.source->type);
    matrix.strips = ceil_div(matrix.source->rows, kStripRows);
    matrix.strip_bytes = matrix.kernels.strip_bytes(matrix.source->columns);
    matrix.data = matrix.source->data;
    return matrix;
  };
  for (const Instruction& instruction : cut.instructions(program)) {
    const Operands used = operands(instruction.operation);
    for (const WeightId id : used.tables) describe(id);
    for (const WeightId id : used.matrices) {
      Matrix& matrix = describe(id);
      matrix.repacked = matrix.strip_bytes <= kStripRows * matrix.source->row_bytes();
    }
  }
  for (const Matrix& matrix : matrices_) {
    if (matrix.source != nullptr) bytes_ += std::max(own_bytes(matrix), matrix.source->bytes());
  }
}

uint64_t Weights::own_bytes(const Matrix& matrix) const {
  if (matrix.source == nullptr) return 0;
  if (matrix.repacked) return matrix.strip_bytes * matrix.strips * matrix.source->count;
  return context_.options.mmap ? 0 : matrix.source->bytes();
}

void Weights::load(const Progress& progress) {
  Carver plan;
  for (const Matrix& matrix : matrices_) plan.take<std::byte>(own_bytes(matrix));
  memory_ = Mapping::of_zeros(plan.used());
  memory_.prefer_huge_pages();

  Carver carver(memory_.data());
  bool lock = context_.options.mlock;
  for (Matrix& matrix : matrices_) {
    if (matrix.source == nullptr) continue;
    const uint64_t own = own_bytes(matrix);
    if (own > 0) {
      fill(matrix, carver.take<std::byte>(own));
      if (progress) progress("loading", carver.used(), plan.used());
    }
    if (lock && mlock(matrix.data, own > 0 ? own : matrix.source->bytes()) != 0) {
      warn("cannot lock the weights in memory ({}); raise the limit with `ulimit -l`",
           system_error_text());
      lock = false;
    }
  }
}

void Weights::fill(Matrix& matrix, std::byte* memory) const {
  const Weight& source = *matrix.source;
  matrix.data = memory;
  const auto slice_strips = static_cast<int>(kSliceBytes / (kStripRows * source.row_bytes()) + 1);
  for (int stacked = 0; stacked < source.count; ++stacked) {
    for (int first = 0; first < matrix.strips; first += slice_strips) {
      const int count = std::min(slice_strips, matrix.strips - first);
      const std::byte* begin = source.row(stacked, first * kStripRows);
      const std::byte* end =
          source.row(stacked, std::min(source.rows, (first + count) * kStripRows));
      if (matrix.repacked) {
        context_.threads.for_ranges(count, 4, [&](int64_t from, int64_t to, int) {
          for (auto index = static_cast<int>(first + from); index < first + to; ++index) {
            matrix.pack(source.row(stacked, 0), index,
                        memory + (matrix.strip(stacked, index) - matrix.data));
          }
        });
      } else {
        std::copy(begin, end, memory + (begin - source.data));
      }
      evict(source, begin, end);
    }
  }
}

}  // namespace suri::cpu
