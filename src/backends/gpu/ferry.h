#pragma once

#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>

#include "backends/gpu/plan.h"
#include "base/thread_pool.h"
#include "program/ferry.h"

namespace suri::gpu {

/// Each instruction is planned as a cut of its own. They take turns in the same buffers, so those
/// are as large as any of them needs. Making this takes no memory.
struct FerryLayout {
  FerryLayout(const Kernels& kernels, const Program& program, const FerryLoad& load);

  FerryGpu::Need need() const;

  /// The most rows that are on the GPU at once.
  int chunk_rows;
  size_t slots;
  std::map<size_t, Plan> plans;  // by instruction
  /// Of the buffers of one slot, and of the workspace.
  std::vector<uint64_t> slot_sizes;
  std::vector<uint64_t> workspace_sizes;
  uint64_t staging_bytes = 0;
};

/// A thread of its own, the sender, rearranges weights into staging memory and sends them through a
/// second queue. It goes on while the caller's thread runs this ferry or any segment. The queues
/// know nothing of each other: a thread hands a slot over only after waiting for its own queue.
class Ferry final : public suri::Ferry {
 public:
  Ferry(Driver& driver, Stream& stream, const Kernels& kernels, const Program& program,
        const FerryLoad& load, ThreadPool& cpu_threads);
  ~Ferry() override;

  void begin(std::vector<Trip> trips) override;
  void run_next() override;
  void stop() noexcept override;

 private:
  // The sender's.
  void send_all();
  void send(const Trip& trip, WeightId id, const Weights::Piece& piece, Range target);

  void run_chunk(const Trip& trip, int first_row, int rows);
  /// Copies rows of a value between a segment, where they start at `first_row`, and the workspace.
  void carry(const Trip& trip, ValueId id, int first_row, int rows, bool is_output);

  Driver& driver_;
  Stream& stream_;
  const Program& program_;
  ThreadPool& cpu_threads_;
  FerryLayout layout_;
  std::vector<std::shared_ptr<Arena::Buffers>> slots_;
  /// The sender fills the first while the second is on its way.
  std::array<std::unique_ptr<Buffer>, 2> staging_;
  std::unique_ptr<CopyQueue> queue_;
  ThreadPool packers_;
  /// Trip `i` has slot `i % slots`. They do not change while the sender lives.
  std::vector<Trip> trips_;

  std::mutex mutex_;
  std::condition_variable changed_;
  /// How many trips have had their weights in their slots, and how many have left them.
  size_t arrived_ = 0;
  size_t done_ = 0;
  bool is_stopping_ = false;
  std::exception_ptr failure_;

  os::Thread sender_;
};

}  // namespace suri::gpu
