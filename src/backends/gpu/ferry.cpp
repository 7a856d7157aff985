#include "backends/gpu/ferry.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/gpu/weight_layout.h"

namespace suri::gpu {
namespace {

/// More would cost the card memory, and save little: it reads its slot far faster than it got it.
constexpr int kMostChunkRows = 1024;
/// Long beside the time that starting a copy takes, yet two may stay in the processor's cache.
constexpr uint64_t kFerryStagingBytes = uint64_t{8} << 20;
/// As many bytes are worth handing to another thread.
constexpr int64_t kBytesInGrain = 32 << 10;

void cover(std::vector<uint64_t>& sizes, const std::vector<uint64_t>& others) {
  sizes.resize(std::max(sizes.size(), others.size()));
  for (size_t i = 0; i < others.size(); ++i) sizes[i] = std::max(sizes[i], others[i]);
}

std::shared_ptr<Arena::Buffers> take_buffers(Driver& driver, const std::vector<uint64_t>& sizes) {
  auto buffers = std::make_shared<Arena::Buffers>();
  for (const uint64_t size : sizes) {
    buffers->push_back(driver.allocate(size, Memory::device, "ferrying the CPU's weights"));
  }
  return buffers;
}

/// Unlike `Cut::of`, it need not search the rest of the program.
Cut cut_of_one(const Program& program, size_t instruction) {
  const Operands used = operands(program.instructions[instruction].operation);
  const std::set<ValueId> inputs(used.inputs.begin(), used.inputs.end());
  return {instruction, instruction + 1, {inputs.begin(), inputs.end()}, used.outputs};
}

}  // namespace

FerryLayout::FerryLayout(const Kernels& kernels, const Program& program, const FerryLoad& load)
    : chunk_rows(std::min(load.rows, kMostChunkRows)),
      slots(std::min<size_t>(load.slots, load.instructions.size())) {
  const Capacity capacity{.rows = chunk_rows, .context = chunk_rows};
  const uint64_t most_staged = std::min(kFerryStagingBytes, kernels.traits.buffer_bytes);
  for (const size_t i : load.instructions) {
    Plan& plan =
        plans.try_emplace(i, kernels, program, cut_of_one(program, i), capacity).first->second;
    cover(slot_sizes, plan.weights.arena().sizes());
    cover(workspace_sizes, plan.workspace.arena().sizes());
    for (const WeightId id : operands(program.instructions[i].operation).matrices) {
      const Weight& weight = program.weights[id];
      staging_bytes = std::max(
          {staging_bytes, std::min(most_staged, packed_bytes(weight)), strip_bytes(weight)});
    }
  }
  staging_bytes = padded(staging_bytes);
}

FerryGpu::Need FerryLayout::need() const {
  const auto sum = [](const std::vector<uint64_t>& sizes) {
    return std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
  };
  return {slots * sum(slot_sizes) + sum(workspace_sizes), 2 * staging_bytes};
}

Ferry::Ferry(Driver& driver, Stream& stream, const Kernels& kernels, const Program& program,
             const FerryLoad& load, ThreadPool& cpu_threads)
    : driver_(driver),
      stream_(stream),
      program_(program),
      cpu_threads_(cpu_threads),
      layout_(kernels, program, load),
      queue_(driver.open_copy_queue()),
      // A driver keeps the caller's core busy while it waits.
      packers_(std::max(1, cpu_threads.size() - 1)) {
  // As in a segment: a kernel that came later would stall a prompt, or find no memory.
  Launches known;
  for (const StepShape& shape : kernels.shapes_to_compile({.rows = layout_.chunk_rows})) {
    for (const auto& [instruction, plan] : layout_.plans) {
      for (Launch& launch : plan.encode(shape)) known.push_back(std::move(launch));
    }
  }
  driver.compile(known);
  while (slots_.size() < layout_.slots) slots_.push_back(take_buffers(driver, layout_.slot_sizes));
  const auto workspace = take_buffers(driver, layout_.workspace_sizes);
  for (auto& [instruction, plan] : layout_.plans) plan.workspace.arena().borrow(workspace);
  for (std::unique_ptr<Buffer>& buffer : staging_) {
    buffer = driver.allocate(layout_.staging_bytes, Memory::host, "ferrying the CPU's weights");
  }
}

Ferry::~Ferry() {
  stop();
  stream_.drain();
}

void Ferry::begin(std::vector<Trip> trips) {
  stop();
  trips_ = std::move(trips);
  for (size_t i = 0; i < trips_.size(); ++i) {
    layout_.plans.at(trips_[i].instruction).weights.arena().borrow(slots_[i % slots_.size()]);
  }
  arrived_ = done_ = 0;
  is_stopping_ = false;
  sender_ = os::Thread([this] { send_all(); });
}

void Ferry::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  sender_.join();
}

void Ferry::send_all() {
  std::unique_lock lock(mutex_);
  while (arrived_ < trips_.size() && !failure_) {
    changed_.wait(lock, [&] { return is_stopping_ || arrived_ < done_ + slots_.size(); });
    if (is_stopping_) return;
    const Trip& trip = trips_[arrived_];
    lock.unlock();
    std::exception_ptr failure;
    try {
      const Weights& weights = layout_.plans.at(trip.instruction).weights;
      for (const WeightId id :
           operands(program_.instructions[trip.instruction].operation).matrices) {
        for (const Weights::Piece& piece : weights.pieces(id)) {
          send(trip, id, piece, weights.range(piece));
        }
      }
      queue_->wait();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    ++arrived_;
    changed_.notify_all();
  }
}

void Ferry::send(const Trip& trip, WeightId id, const Weights::Piece& piece, Range target) {
  const Weight& weight = program_.weights[id];
  const auto each = static_cast<int64_t>(strip_bytes(weight));
  const int64_t in_matrix = ceil_div(piece.rows, kStripRows);
  const int64_t strips = in_matrix * piece.matrices;
  const int64_t at_once = static_cast<int64_t>(layout_.staging_bytes) / each;
  for (int64_t first = 0; first < strips; first += at_once) {
    const int64_t count = std::min(at_once, strips - first);
    const Range staged = staging_[0]->range().part(0, count * each);
    packers_.for_ranges(count, ceil_div(kBytesInGrain, each), [&](int64_t from, int64_t end, int) {
      for (int64_t i = from; i < end; ++i) {
        const int matrix = piece.first_matrix + static_cast<int>((first + i) / in_matrix);
        const int row = piece.first_row + static_cast<int>((first + i) % in_matrix) * kStripRows;
        pack_held_strip(*trip.segment, id, weight, matrix, row, staged.data + i * each);
      }
    });
    queue_->wait();
    queue_->start(staged, target.part(first * each, staged.bytes));
    std::swap(staging_[0], staging_[1]);
  }
}

void Ferry::run_next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || arrived_ > done_; });
  if (failure_) std::rethrow_exception(failure_);
  const Trip& trip = trips_[done_];
  lock.unlock();
  layout_.plans.at(trip.instruction).weights.upload_constants(stream_);
  // Chunks of like size have the same kernels.
  const int size = ceil_div(trip.rows, ceil_div(trip.rows, layout_.chunk_rows));
  for (int first = 0; first < trip.rows; first += size) {
    run_chunk(trip, first, std::min(size, trip.rows - first));
  }
  lock.lock();
  ++done_;
  changed_.notify_all();
}

/// It ends by fetching the outputs, and so has waited for the GPU.
void Ferry::run_chunk(const Trip& trip, int first_row, int rows) {
  Plan& plan = layout_.plans.at(trip.instruction);
  const Cut cut = cut_of_one(program_, trip.instruction);
  // A product knows nothing of its rows but their number.
  Batch batch;
  batch.add(std::vector<Token>(rows), 0, {});
  for (int row = 0; row < rows; ++row) batch.keep(row, false);
  const Launches launches = plan.encode(plan.workspace.describe(batch));
  driver_.compile(launches);
  plan.workspace.upload_tables(stream_);
  for (const ValueId id : cut.inputs) carry(trip, id, first_row, rows, false);
  driver_.launch(launches);
  for (const ValueId id : cut.outputs) carry(trip, id, first_row, rows, true);
}

void Ferry::carry(const Trip& trip, ValueId id, int first_row, int rows, bool is_output) {
  const Workspace& workspace = layout_.plans.at(trip.instruction).workspace;
  const HostSegment::FloatRows held = trip.segment->floats_of(id);
  const int64_t each = int64_t{sizeof(float)} * program_.values[id].width;
  const int slab_rows = workspace.slab_rows();
  const int at_once = std::max(1, static_cast<int>(stream_.staging_bytes() / each));
  for (int done = 0; done < rows;) {
    const int count = std::min({rows - done, at_once, slab_rows - done % slab_rows});
    const auto copy_rows = [&](std::byte* staged) {
      cpu_threads_.for_ranges(
          count, ceil_div(kBytesInGrain, each), [&](int64_t from, int64_t end, int) {
            for (int64_t i = from; i < end; ++i) {
              void* own = held.data + (first_row + done + i) * held.stride;
              void* other = staged + i * each;
              std::memcpy(is_output ? own : other, is_output ? other : own, each);
            }
          });
    };
    const Range range =
        workspace.value(id, done / slab_rows).part(done % slab_rows * each, count * each);
    is_output ? stream_.download(range, copy_rows) : stream_.upload(range, copy_rows);
    done += count;
  }
}

}  // namespace suri::gpu
