#include "backends/gpu/workspace.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/adapter_layout.h"
#include "backends/gpu/best_logits.h"
#include "backends/gpu/block_scores.h"
#include "backends/gpu/experts_scratch.h"

namespace suri::gpu {
namespace {

/// What an operation over `rows` rows needs besides its values.
uint64_t scratch_bytes(const Traits& traits, const Program& program, const Operation& operation,
                       int rows, int context) {
  if (const auto* choice = std::get_if<ChooseBlocks>(&operation)) {
    return block_scores_bytes(program.states[choice->state], rows, context);
  }
  if (const auto* attention = std::get_if<Attention>(&operation)) {
    return traits.attention_bytes != nullptr ? traits.attention_bytes(program, *attention, rows)
                                             : 0;
  }
  if (const auto* experts = std::get_if<Experts>(&operation)) {
    return ExpertsScratch(traits, program, *experts, rows, {}).bytes;
  }
  if (const auto* adapt = std::get_if<Adapt>(&operation)) {
    return adapter_scratch_bytes(program, *adapt, rows);
  }
  uint64_t most = 0;
  for (const WeightId id : operands(operation).matrices) {
    // For `HeadLinear`, each head is a row of input.
    const Weight& weight = program.weights[id];
    most = std::max(most, traits.prepared_bytes(weight, rows * weight.count));
  }
  return most;
}

}  // namespace

Workspace::Workspace(const Traits& traits, const Program& program, const Cut& cut,
                     const Capacity& capacity, const std::set<size_t>& fused,
                     const StepTables::Groups& groups)
    : program_(program),
      capacity_(capacity),
      has_logits_(std::count(cut.outputs.begin(), cut.outputs.end(), program.logits) > 0),
      arena_("the workspace", Memory::device, traits.buffer_bytes),
      results_("the best logits", Memory::host, traits.buffer_bytes),
      slab_rows_(std::clamp(capacity.rows, 1, traits.most_slab_rows)),
      tables_(slab_rows_, traits.run_rows, capacity.context, groups,
              follows_spans(cut.instructions(program))) {
  const auto layout_of = [&](int slab) {
    return ValueLayout::of(
        program, cut, [&](const Value& value) { return value_bytes(value, slab); }, fused);
  };
  const auto best_bytes = [&](int slab) {
    return has_logits_ ? sizeof(BestLogits) * most_rows(RowSet::scored, slab) : 0;
  };
  const auto most_scratch = [&] {
    uint64_t most = 0;
    for (const Instruction& instruction : cut.instructions(program)) {
      // A step's rows are rounded up, at most to a whole slab.
      const int rows = power_of_two_above(most_rows(row_set_of(program, instruction.operation), 0));
      most = std::max(most, scratch_bytes(traits, program, instruction.operation,
                                          std::min(rows, slab_rows_), capacity.context));
    }
    return most;
  };
  while (slab_rows_ > 1 &&
         std::max<uint64_t>({layout_of(0).bytes, most_scratch(), tables_.most_bytes(),
                             best_bytes(0)}) > arena_.largest()) {
    slab_rows_ = static_cast<int>(std::bit_floor(static_cast<unsigned>(slab_rows_ - 1)));
    tables_ = {slab_rows_, traits.run_rows, capacity.context, groups,
               follows_spans(cut.instructions(program))};
  }
  for (const Instruction& instruction : cut.instructions(program)) {
    if (kept_tables_ || !takes_kept_batch(program, instruction.operation)) continue;
    kept_tables_ = {slab_rows_,
                    traits.run_rows,
                    capacity.context,
                    {groups.paged},
                    follows_spans(cut.instructions(program))};
  }
  scratch_ = arena_.plan(most_scratch(), "one token's scratch memory");
  for (int slab = 0; slab < ceil_div(capacity.rows, slab_rows_); ++slab) {
    ValueLayout layout = layout_of(slab);
    slabs_.push_back({arena_.plan(tables_.most_bytes(), "a page table"),
                      arena_.plan(layout.bytes, "one token's values"), std::move(layout.offsets)});
    if (kept_tables_) slabs_.back().kept_table = arena_.plan(tables_.most_bytes(), "a page table");
    if (has_logits_) slabs_.back().best = results_.plan(best_bytes(slab), "the best logits");
  }
}

void Workspace::allocate(Driver& driver, WorkspacePool<Arena::Buffers>& pool) {
  arena_.allocate(driver, pool, program_, capacity_);
  results_.allocate(driver);
}

int Workspace::most_rows(RowSet set, int slab) const {
  return std::clamp(capacity_.max_rows(set) - slab * slab_rows_, 0, slab_rows_);
}

uint64_t Workspace::value_bytes(const Value& value, int slab) const {
  return padded(sizeof(float) * value.width * most_rows(value.rows, slab));
}

Range Workspace::value(ValueId id, int slab) const {
  return arena_[slabs_[slab].values].part(slabs_[slab].offsets[id],
                                          value_bytes(program_.values[id], slab));
}

template <class Float, class Move>
void Workspace::for_parts(ValueId id, int first_row, std::span<Float> rows,
                          const Move& move) const {
  const size_t width = program_.values[id].width;
  const size_t slab_floats = width * slab_rows_;
  for (size_t done = 0; done < rows.size();) {
    const size_t at = first_row * width + done;
    const auto part =
        rows.subspan(done, std::min(rows.size() - done, slab_floats - at % slab_floats));
    move(value(id, static_cast<int>(at / slab_floats))
             .part(at % slab_floats * sizeof(float), part.size_bytes()),
         part);
    done += part.size();
  }
}

void Workspace::write(Stream& stream, ValueId id, std::span<const float> rows) const {
  for_parts(id, 0, rows, [&](Range range, std::span<const float> part) {
    stream.upload(range, std::as_bytes(part));
  });
}

void Workspace::read(Stream& stream, ValueId id, int first_row, std::span<float> rows) const {
  for_parts(id, first_row, rows, [&](Range range, std::span<float> part) {
    stream.download(range, std::as_writable_bytes(part));
  });
}

StepShape Workspace::describe(const Batch& batch) {
  StepShape shape = tables_.fill(batch);
  if (!kept_tables_) return shape;
  kept_batch_.assign_kept(batch);
  const StepShape kept = kept_tables_->fill(kept_batch_);
  shape.kept_runs = kept.runs;
  shape.kept_run_rows = kept.run_rows;
  return shape;
}

void Workspace::upload_tables(Stream& stream) const {
  const auto upload = [&](const StepTables& tables, bool of_kept_batch) {
    int slab = 0;
    for (const std::vector<int>& words : tables.tables()) {
      stream.upload(table(slab++, of_kept_batch), std::as_bytes(std::span(words)));
    }
  };
  upload(tables_, false);
  if (kept_tables_) upload(*kept_tables_, true);
}

std::span<const TokenLogit> Workspace::best_logits(int row) const {
  const BestLogits& own =
      reinterpret_cast<const BestLogits*>(best(row / slab_rows_).data)[row % slab_rows_];
  // A driver that computes wrongly is for the probe to find, and must not crash it.
  return std::span(own.logits).first(std::min<size_t>(own.count, own.logits.size()));
}

}  // namespace suri::gpu
