#include "backends/cuda/segment_plan.h"

#include <algorithm>

#include "backends/cuda/encoder.h"

namespace suri::cuda {
namespace {

/// Enough to fill the largest block of attention when two query heads share a KV head.
constexpr int kRunRows = 64;

std::set<size_t> fused_instructions(const Program& program, const Cut& cut) {
  std::set<size_t> fused = feeding_only_next(program, cut);
  std::erase_if(fused, [&](size_t i) {
    return !can_fuse(program.instructions[i].operation, program.instructions[i + 1].operation);
  });
  return fused;
}

}  // namespace

SegmentPlan::SegmentPlan(const Program& program, const Cut& cut, const Capacity& capacity)
    : program(program),
      cut(cut),
      capacity(capacity),
      fused(fused_instructions(program, cut)),
      has_logits(std::count(cut.outputs.begin(), cut.outputs.end(), program.logits) > 0),
      weights(program, cut),
      cache(program, cut, capacity),
      tables(std::max(capacity.rows, 1), kRunRows, capacity.context, gpu::pools_of(program, cut)) {
  ValueLayout layout = ValueLayout::of(
      program, cut,
      [&](const Value& value) {
        return Arena::padded(sizeof(float) * value.width * capacity.max_rows(value.rows));
      },
      fused);
  uint64_t most_scratch = 0;
  for (const Instruction& instruction : cut.instructions(program)) {
    most_scratch = std::max(most_scratch, scratch_bytes(program, instruction.operation, capacity));
  }
  table_offset = workspace.plan(tables.most_bytes());
  scratch_offset = workspace.plan(most_scratch);
  values_offset = workspace.plan(layout.bytes);
  value_offsets = std::move(layout.offsets);
}

MemoryNeed SegmentPlan::need() const {
  // An allowance for what the driver keeps of one instruction's launches in each graph.
  constexpr uint64_t kRecordedBytes = 2048;
  return {.weights = weights.bytes(),
          .workspace = workspace.bytes() + kMostGraphs * kRecordedBytes * (cut.end - cut.begin),
          .page = cache.page_bytes(),
          .shareable = workspace.bytes()};
}

}  // namespace suri::cuda
