#pragma once

#include <map>
#include <memory>

#include "backends/cpu/adapters.h"
#include "backends/cpu/attender.h"
#include "backends/cpu/block_chooser.h"
#include "backends/cpu/experts.h"
#include "backends/cpu/multiplier.h"
#include "backends/cpu/recurrence.h"
#include "program/ferry.h"
#include "program/workspace_pool.h"

namespace suri::cpu {

/// Construction only plans; `load` takes the memory.
class CpuSegment final : public HostSegment {
 public:
  CpuSegment(const Context& context, const Program& program, const Cut& cut,
             const Capacity& capacity);
  MemoryNeed need();
  void load(WorkspacePool<Mapping>& workspaces, const Progress& progress);
  void write(ValueId value, std::span<const float> rows) override;
  void read(ValueId value, int first_row, std::span<float> rows) override;
  void copy_page(GroupId group, int from, int to) override;
  void export_page(GroupId group, int page, std::span<std::byte> bytes) override;
  void import_page(GroupId group, int page, std::span<const std::byte> bytes) override;
  void run(const Batch& batch, std::span<double> seconds) override;
  bool run_one(const Batch& batch, size_t instruction) override;
  void pass_over(const Batch& batch, size_t instruction) override;
  FloatRows floats_of(ValueId value) const override;
  void read_panel(WeightId weight, int matrix, int first_row, int first_column,
                  WeightPanel& panel) const override;

 private:
  GroupId group_of(StateId state) const { return program_.states[state].group; }
  int width_of(ValueId value) const { return program_.values[value].width; }
  int count_of(ValueId value) const { return batch_->rows(program_.values[value].rows); }
  int capacity_of(ValueId value) const { return capacity_.max_rows(program_.values[value].rows); }
  Rows rows_of(std::optional<ValueId> value) const {
    if (!value || values_ == nullptr) return {};
    return {reinterpret_cast<float*>(values_ + layout_.offsets[*value]),
            Rows::stride_for(width_of(*value))};
  }
  static const float* optional_data(const std::vector<float>& values) {
    return values.empty() ? nullptr : values.data();
  }
  /// Calls `visit(pages, offset)`, with the place of each state's part in an exported page.
  template <class Visit>
  void for_states(GroupId group, const Visit& visit) const;

  // Committing: Windows counts all memory that may be touched, so a segment asks only for as many
  // pages and rows as it has come to use. Pools give out their lowest pages first.

  void commit_pages(GroupId group, int last);
  void commit_rows(RowSet set, int rows);
  void commit_for(const Batch& batch);
  ExpertMixer::Operands operands_of(const Experts& op) const;

  // Planning: each operation says what scratch memory it will want.

  void expect_products(const Operation& operation, ValueId in);
  void expect_row(int width);
  void expect(const Embed& op);
  void expect(const Norm& op);
  void expect(const Linear& op);
  void expect(const GatedLinear& op);
  void expect(const HeadLinear& op);
  void expect(const Gate& op);
  void expect(const Join& op);
  void expect(const ReadStreams& op);
  void expect(const WriteStreams& op);
  void expect(const RopeStore& op);
  void expect(const Rotate& op);
  template <class Recurrent>
  void expect_recurrent(const Recurrent& op);
  void expect(const Convolution& op);
  void expect(const Scan& op);
  void expect(const ChooseBlocks& op);
  void expect(const Attention& op);
  void expect(const Route& op);
  void expect(const Experts& op);
  void expect(const Gather& op);
  void expect(const Overlay& op);
  void expect(const Clamp& op);
  void expect(const Adapt& op);
  void carve(Carver& carver);

  // Running, in execute.cpp.

  /// Calls `visit(row, thread)`, which costs about as much as a simple pass over `values` floats.
  template <class Visit>
  void for_rows(int count, int64_t values, const Visit& visit) const;
  /// Calls `visit(first_row, rows)` on chunks of near-equal size that suit the multiplier.
  template <class Visit>
  static void for_chunks(int count, const Visit& visit);
  /// Every layer with this rotation turns a row by the same angles.
  void fill_turns(const Rotation& rotation, Rows turns) const;
  void embed_ngrams(const Embed& op, const Ngrams& ngrams);
  void execute(const Embed& op);
  void execute(const Norm& op);
  void execute(const Linear& op);
  void execute(const GatedLinear& op);
  void execute(const HeadLinear& op);
  void execute(const Gate& op);
  void execute(const Join& op);
  void execute(const ReadStreams& op);
  void execute(const WriteStreams& op);
  /// Normalises and rotates one head of a query or a key. `row` is among all the batch's.
  void place_head(const std::optional<Normalizer>& norm, std::optional<RotationId> id, int row,
                  const float* in, int size, float* out) const;
  void execute(const RopeStore& op);
  bool is_kept(ValueId value) const { return program_.values[value].rows == RowSet::kept; }
  void execute(const Rotate& op);
  void execute(const ChooseBlocks& op);
  void execute(const Attention& op);
  void execute(const Convolution& op);
  void execute(const Scan& op);
  void execute(const Route& op);
  void execute(const Experts& op);
  void execute(const Gather& op);
  void execute(const Overlay& op);
  void execute(const Clamp& op);
  void execute(const Adapt& op);

  const Context& context_;
  const Kernels& kernels_;
  const Program& program_;
  Cut cut_;
  Capacity capacity_;
  Weights weights_;
  ValueLayout layout_;
  Multiplier multiplier_;
  Attender attender_;
  BlockChooser chooser_;
  Recurrence recurrence_;
  ExpertMixer mixer_;
  AdapterMixer adapter_mixer_;
  std::map<StateId, KvCache> caches_;
  std::map<StateId, Pages> snapshots_;
  std::map<StateId, Pages> block_keys_;
  std::map<StateId, Pages*> pages_;  // of all kinds
  std::map<GroupId, int> committed_pages_;
  std::map<RowSet, int> committed_rows_;

  std::shared_ptr<Mapping> workspace_;
  std::byte* values_ = nullptr;
  std::map<RotationId, Rows> turns_;
  int scratch_width_ = 0;
  Rows scratch_;  // a row for each thread
  Half* half_scratch_ = nullptr;
  /// A product writes whole strips, so each head of a `HeadLinear` first gets room for that.
  int padded_heads_width_ = 0;
  Rows padded_heads_;
  std::vector<Product> head_products_;
  const Batch* batch_ = nullptr;
  bool has_kept_batch_ = false;
  Batch kept_batch_;
};

}  // namespace suri::cpu
