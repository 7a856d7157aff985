#include "backends/cpu/weights.h"

#include <algorithm>

#include "backends/cpu/runs.h"
#include "base/error.h"
#include "base/log.h"
#include "base/os/pages.h"

namespace suri::cpu {
namespace {

/// How much of a file a thread reads before it gives the pages back, so that a model is never held
/// twice.
constexpr size_t kSliceBytes = size_t{4} << 20;

/// Divides strips as the pool divides a loop over them.
std::vector<Matrix::Band> bands_for(int strips, const ThreadPool& threads) {
  if (threads.teams().empty()) return {{.strips = strips}};
  std::vector<Matrix::Band> bands;
  int first = 0;
  for (const os::NodeTeam& team : threads.teams()) {
    const auto end =
        static_cast<int>(ceil_div<int64_t>(int64_t{strips} * team.end_thread, threads.size()));
    bands.push_back({.first = first, .strips = end - first});
    first = end;
  }
  return bands;
}

/// What the output matrix makes: the logits, unless adapters are then added to it.
std::optional<ValueId> last_product(const Program& program) {
  for (const Instruction& instruction : program.instructions) {
    const auto* adapt = std::get_if<Adapt>(&instruction.operation);
    if (adapt != nullptr && adapt->parts.front().out == program.logits)
      return adapt->parts.front().base;
  }
  return program.logits;
}

}  // namespace

size_t Matrix::row_offset(int64_t strip) const {
  return (strip / strips * source->rows + strip % strips * strip_rows) * source->row_bytes();
}

void Matrix::pack(int64_t strip, std::byte* to) const {
  const auto stacked = static_cast<int>(strip / strips);
  const int first = static_cast<int>(strip % strips) * strip_rows;
  const int count = std::min(strip_rows, source->rows - first);
  if (source->picked_rows.empty())
    return kernels.pack(rows + row_offset(strip), count, source->columns, to);
  const auto picked = std::span(source->picked_rows).subspan(first, count);
  if (std::ranges::adjacent_find(picked, [](int a, int b) { return b != a + 1; }) == picked.end()) {
    return kernels.pack(source->row(stacked, first), count, source->columns, to);
  }
  std::vector<std::byte> gathered;
  for (int row = first; row < first + count; ++row) {
    const std::byte* bytes = source->row(stacked, row);
    gathered.insert(gathered.end(), bytes, bytes + source->row_bytes());
  }
  kernels.pack(gathered.data(), count, source->columns, to);
}

int64_t Matrix::packed_strips_in(const Band& band) const {
  return packed_strips / strips * band.strips +
         std::clamp<int64_t>(packed_strips % strips - band.first, 0, band.strips);
}

std::byte* Matrix::packed_strip(int stacked, int index) const {
  const Band* band = bands.data();
  while (index >= band->first + band->strips) ++band;
  return band->packed + (int64_t{stacked} * band->strips + index - band->first) * strip_bytes;
}

const std::byte* Matrix::strip(int stacked, int index, std::byte* scratch) const {
  const int64_t number = int64_t{stacked} * strips + index;
  if (number < packed_strips) return packed_strip(stacked, index);
  pack(number, scratch);
  return scratch;
}

void Matrix::read_row(int row, float* values) const {
  if (row / strip_rows < packed_strips) {
    kernels.read_row(packed_strip(0, row / strip_rows), source->columns, row % strip_rows, values);
  } else {
    dequantize(source->type, rows + row * source->row_bytes(),
               {values, static_cast<size_t>(source->columns)});
  }
  if (source->scales.empty()) return;
  for (int i = 0; i < source->columns; ++i) values[i] *= source->scale(0);
}

Weights::Weights(const Context& context, const Program& program, const Cut& cut,
                 double resident_share)
    : context_(context), matrices_(program.weights.size()), is_all_in_file_(resident_share == 0) {
  const auto resident = [&](int64_t count) {
    return static_cast<int64_t>(resident_share * static_cast<double>(count));
  };
  const auto describe = [&](WeightId id, bool exact) -> Matrix& {
    Matrix& matrix = matrices_[id];
    matrix.source = &program.weights[id];
    matrix.kernels = context.kernels.matrix(matrix.source->type, exact);
    matrix.strip_rows = context.kernels.strip_rows;
    matrix.strips = ceil_div(matrix.source->rows, matrix.strip_rows);
    matrix.strip_bytes = matrix.kernels.strip_bytes(matrix.source->columns);
    matrix.bands = bands_for(matrix.strips, context.threads);
    matrix.rows = matrix.source->data;
    return matrix;
  };
  const std::optional<ValueId> logits = last_product(program);
  for (const Instruction& instruction : cut.instructions(program)) {
    const auto* embed = std::get_if<Embed>(&instruction.operation);
    if (embed != nullptr && embed->ngrams) continue;
    const Operands used = operands(instruction.operation);
    for (const WeightId id : used.tables) {
      if (matrices_[id].source == nullptr) describe(id, true);
    }
    // Rounding the last product's input does the most harm, and a prompt needs it for one row.
    const bool gives_logits = used.outputs.front() == logits;
    // `AdapterMixer` needs its matrices exact, and all in memory.
    const bool adapts = std::holds_alternative<Adapt>(instruction.operation);
    for (const WeightId id : used.matrices) {
      Matrix& matrix = describe(id, gives_logits || adapts);
      matrix.packed_strips = adapts ? matrix.all_strips() : resident(matrix.all_strips());
    }
  }
  for (const Matrix& matrix : matrices_) {
    if (matrix.source == nullptr) continue;
    const uint64_t kept =
        matrix.row_offset(std::max(matrix.packed_strips, resident(matrix.all_strips())));
    resident_bytes_ += std::max(own_bytes(matrix), kept);
    streamed_bytes_ += matrix.source->bytes() - kept;
  }
}

uint64_t Weights::own_bytes(const Matrix& matrix) const {
  if (matrix.source == nullptr) return 0;
  if (matrix.packed_strips > 0) return matrix.strip_bytes * matrix.packed_strips;
  const bool may_map = context_.options.mmap || is_all_in_file_;
  return may_map || !matrix.source->picked_rows.empty() ? 0 : matrix.source->bytes();
}

std::vector<std::span<std::byte>> Weights::carve(Matrix& matrix,
                                                 std::vector<Carver>& regions) const {
  std::vector<std::span<std::byte>> pieces;
  const auto take = [&](Carver& region, uint64_t bytes) {
    return pieces.emplace_back(region.take<std::byte>(bytes), bytes).data();
  };
  if (matrix.packed_strips > 0) {
    for (size_t i = 0; i < matrix.bands.size(); ++i) {
      Matrix::Band& band = matrix.bands[i];
      band.packed = take(regions[i], matrix.packed_strips_in(band) * matrix.strip_bytes);
    }
  } else if (own_bytes(matrix) > 0) {
    take(regions.back(), own_bytes(matrix));
  }
  return pieces;
}

/// A node's bands of all the matrices lie together. Huge pages then need not be split, even where
/// an expert is smaller than one.
std::vector<Carver> Weights::reserve_regions() {
  constexpr uint64_t kLargestPage = 64 << 10;
  const std::vector<os::NodeTeam>& teams = context_.threads.teams();
  std::vector<Carver> regions(std::max<size_t>(teams.size(), 1) + 1);
  for (Matrix& matrix : matrices_) carve(matrix, regions);
  std::vector<uint64_t> starts = {0};
  for (const Carver& plan : regions)
    starts.push_back(starts.back() + round_up(plan.used(), kLargestPage));

  memory_ = Mapping::of_zeros(starts.back());
  memory_.prefer_huge_pages();
  for (size_t i = 0; i < regions.size(); ++i) regions[i] = Carver(memory_.data() + starts[i]);
  for (size_t i = 0; i < teams.size(); ++i) {
    memory_.prefer_node(teams[i].node, starts[i], starts[i + 1] - starts[i]);
  }
  return regions;
}

void Weights::load(const Progress& progress) {
  std::vector<Carver> regions = reserve_regions();
  uint64_t total = 0;
  for (const Matrix& matrix : matrices_) total += own_bytes(matrix);

  bool may_lock = context_.options.mlock && !is_all_in_file_;
  const auto lock = [&](std::span<const std::byte> bytes) {
    const std::optional<std::string> problem = may_lock ? os::lock_in_memory(bytes) : std::nullopt;
    if (!problem) return;
    warn("cannot lock the weights in memory: {}", *problem);
    may_lock = false;
  };
  uint64_t done = 0;
  for (Matrix& matrix : matrices_) {
    if (matrix.source == nullptr) continue;
    const std::vector<std::span<std::byte>> pieces = carve(matrix, regions);
    if (pieces.empty()) {
      lock({matrix.rows, matrix.source->bytes()});
      continue;
    }
    std::byte* copy = matrix.packed_strips > 0 ? nullptr : pieces.front().data();
    fill(matrix, copy);
    if (copy != nullptr) matrix.rows = copy;
    done += own_bytes(matrix);
    if (progress) progress("loading", done, total);
    for (const std::span<std::byte> piece : pieces) lock(piece);
  }
}

/// Repacks the strips or, given room for a `copy`, copies the rows. Each band is mostly written by
/// the threads that will read it, which places its pages even where the system refuses requests.
void Weights::fill(const Matrix& matrix, std::byte* copy) const {
  const Weight& source = *matrix.source;
  const int64_t strips = copy == nullptr ? matrix.packed_strips : matrix.all_strips();
  const auto file_rows = [&](int stacked, int begin, int end) {
    return source.bytes_around(stacked, begin * matrix.strip_rows,
                               std::min(end * matrix.strip_rows, source.rows));
  };
  const auto fill_slice = [&](int stacked, int begin, int end) {
    const int64_t before = int64_t{stacked} * matrix.strips;
    const std::span rows = file_rows(stacked, begin, end);
    if (source.file) source.file->preload(rows);
    if (copy == nullptr) {
      for (int i = begin; i < end; ++i) matrix.pack(before + i, matrix.packed_strip(stacked, i));
    } else {
      std::copy(rows.begin(), rows.end(), copy + (rows.data() - source.data));
    }
    if (source.file) source.file->evict(rows);
  };

  Runs runs;
  for (const Matrix::Band& band : matrix.bands) {
    for (int64_t stacked = 0; stacked < source.count; ++stacked) {
      const int64_t left = strips - stacked * matrix.strips - band.first;
      runs.add(static_cast<int>(std::clamp<int64_t>(left, 0, band.strips)));
    }
  }
  // Threads that share a huge page would each clear one for it, so their slices lie well apart.
  const auto slice = static_cast<int>(
      std::min(ceil_div<int64_t>(kSliceBytes, matrix.strip_rows * source.row_bytes()),
               ceil_div<int64_t>(strips, context_.threads.size())));
  runs.share_out(context_.threads, slice, [&](size_t run, int begin, int end, int) {
    const int first = matrix.bands[run / source.count].first;
    for (; begin < end; begin += slice) {
      fill_slice(static_cast<int>(run % source.count), first + begin,
                 first + std::min(end, begin + slice));
    }
  });
  // Reading a slice also maps some pages of its neighbours.
  if (!source.file) return;
  const auto last = static_cast<int>((strips - 1) / matrix.strips);
  const std::span tail = file_rows(last, 0, static_cast<int>((strips - 1) % matrix.strips) + 1);
  source.file->evict({source.data, tail.data() + tail.size()});
}

}  // namespace suri::cpu
