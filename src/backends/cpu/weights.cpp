#include "backends/cpu/weights.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace suri::cpu {
namespace {

/// How much of a file a thread reads before it gives the pages back, so that a model is never held
/// twice.
constexpr size_t kSliceBytes = size_t{4} << 20;

}  // namespace

size_t Matrix::row_offset(int64_t strip) const {
  return (strip / strips * source->rows + strip % strips * strip_rows) * source->row_bytes();
}

void Matrix::pack(int64_t strip, std::byte* to) const {
  const int left = source->rows - static_cast<int>(strip % strips) * strip_rows;
  kernels.pack(rows + row_offset(strip), std::min(strip_rows, left), source->columns, to);
}

const std::byte* Matrix::strip(int stacked, int index, std::byte* scratch) const {
  const int64_t number = int64_t{stacked} * strips + index;
  if (number < packed_strips) return packed + number * strip_bytes;
  pack(number, scratch);
  return scratch;
}

void Matrix::read_row(int row, float* values) const {
  if (row / strip_rows < packed_strips) {
    kernels.read_row(packed + row / strip_rows * strip_bytes, source->columns, row % strip_rows,
                     values);
  } else {
    dequantize(source->type, rows + row * source->row_bytes(),
               {values, static_cast<size_t>(source->columns)});
  }
}

Weights::Weights(const Context& context, const Program& program, const Cut& cut,
                 double resident_share)
    : context_(context), matrices_(program.weights.size()) {
  const auto resident = [&](int64_t count) {
    return static_cast<int64_t>(resident_share * static_cast<double>(count));
  };
  const auto describe = [&](WeightId id) -> Matrix& {
    Matrix& matrix = matrices_[id];
    matrix.source = &program.weights[id];
    matrix.kernels = context.kernels.matrix(matrix.source->type);
    matrix.strip_rows = context.kernels.strip_rows;
    matrix.strips = ceil_div(matrix.source->rows, matrix.strip_rows);
    matrix.strip_bytes = matrix.kernels.strip_bytes(matrix.source->columns);
    matrix.rows = matrix.source->data;
    return matrix;
  };
  for (const Instruction& instruction : cut.instructions(program)) {
    const Operands used = operands(instruction.operation);
    for (const WeightId id : used.tables) describe(id);
    for (const WeightId id : used.matrices) {
      Matrix& matrix = describe(id);
      if (matrix.strip_bytes <= matrix.strip_rows * matrix.source->row_bytes()) {
        matrix.packed_strips = resident(matrix.all_strips());
      }
    }
  }
  for (const Matrix& matrix : matrices_) {
    if (matrix.source == nullptr) continue;
    const uint64_t kept = matrix.row_offset(resident(matrix.all_strips()));
    resident_bytes_ += std::max(own_bytes(matrix), kept);
    streamed_bytes_ += matrix.source->bytes() - kept;
  }
}

uint64_t Weights::own_bytes(const Matrix& matrix) const {
  if (matrix.source == nullptr) return 0;
  if (matrix.packed_strips > 0) return matrix.strip_bytes * matrix.packed_strips;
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
    std::byte* copy = carver.take<std::byte>(own);
    if (own > 0) {
      fill(matrix, copy);
      if (progress) progress("loading", carver.used(), plan.used());
    }
    if (lock && mlock(own > 0 ? copy : matrix.rows, own > 0 ? own : matrix.source->bytes()) != 0) {
      warn("cannot lock the weights in memory ({}); raise the limit with `ulimit -l`",
           system_error_text());
      lock = false;
    }
  }
}

void Weights::fill(Matrix& matrix, std::byte* memory) const {
  const Weight& source = *matrix.source;
  const bool repack = matrix.packed_strips > 0;
  const int64_t strips = repack ? matrix.packed_strips : matrix.all_strips();
  // Threads that share a huge page would each clear one for it, so their slices lie well apart.
  const int64_t slice =
      std::min(ceil_div<int64_t>(kSliceBytes, matrix.strip_rows * source.row_bytes()),
               ceil_div<int64_t>(strips, context_.threads.size()));
  context_.threads.for_ranges(strips, slice, [&](int64_t begin, int64_t end, int) {
    for (int64_t first = begin; first < end; first += slice) {
      const int64_t last = std::min(end, first + slice);
      const size_t offset = matrix.row_offset(first);
      const std::span rows(source.data + offset, matrix.row_offset(last) - offset);
      if (source.file) source.file->preload(rows);
      if (repack) {
        for (int64_t strip = first; strip < last; ++strip) {
          matrix.pack(strip, memory + strip * matrix.strip_bytes);
        }
      } else {
        std::copy(rows.begin(), rows.end(), memory + offset);
      }
      if (source.file) source.file->evict(rows);
    }
  });
  (repack ? matrix.packed : matrix.rows) = memory;
}

}  // namespace suri::cpu
