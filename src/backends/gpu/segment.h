#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/claim.h"
#include "backends/gpu/plan.h"

namespace suri::gpu {

/// A cut on any GPU. A step is one copy of its tables and, once its shape is known, one replay.
class Segment final : public suri::Segment {
 public:
  Segment(Driver& driver, Stream& stream, const Kernels& kernels, const Program& program,
          const Cut& cut, const Capacity& capacity)
      : driver_(driver),
        stream_(stream),
        kernels_(kernels),
        plan_(kernels, program, cut, capacity) {}
  ~Segment() override { stream_.drain(); }

  /// Takes the memory. It is no part of the constructor, as a failure must reach the destructor.
  void load(const Capacity& capacity, WorkspacePool<Arena::Buffers>& workspaces,
            const Progress& progress);

  void write(ValueId value, std::span<const float> rows) override;
  void run(const Batch& batch, std::span<double> seconds) override;
  void read(ValueId value, int first_row, std::span<float> rows) override;
  std::span<const TokenLogit> best_logits(int row) override;
  /// It also gives back any pages beyond these.
  bool hold_pages(GroupId group, int pages) override;
  void copy_page(GroupId group, int from, int to) override;
  void export_page(GroupId group, int page, std::span<std::byte> bytes) override;
  void import_page(GroupId group, int page, std::span<const std::byte> bytes) override;

 private:
  struct Recorded {
    StepShape shape;
    /// May be null.
    std::unique_ptr<Recording> recording;
  };

  void launch(const StepShape& shape);
  void forget_old_recordings();
  void wait();
  void claim_untaken_pages();

  Driver& driver_;
  Stream& stream_;
  const Kernels& kernels_;
  Plan plan_;
  Claim claim_{driver_};
  std::vector<Recorded> recordings_;  // the latest first
  /// Whether the last run may not have finished. Asking the driver for each row would be slow.
  bool is_running_ = false;
};

}  // namespace suri::gpu
