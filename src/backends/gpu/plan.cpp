#include "backends/gpu/plan.h"

#include <iterator>

namespace suri::gpu {
namespace {

/// Whether `second`, the only reader of what `first` makes, can do the work of both.
bool can_fuse(const Operation& first, const Operation& second) {
  const auto* attention = std::get_if<Attention>(&second);
  if (std::holds_alternative<RopeStore>(first)) return attention != nullptr && !attention->blocks;
  const auto* norm = std::get_if<Norm>(&first);
  if (norm == nullptr || norm->residual || norm->groups > 1 || norm->scale != 1) return false;
  const auto* linear = std::get_if<Linear>(&second);
  return linear != nullptr ? linear->residual != norm->out
                           : std::holds_alternative<GatedLinear>(second);
}

std::set<size_t> fusible_instructions(const Program& program, const Cut& cut) {
  std::set<size_t> fusible = feeding_only_next(program, cut);
  std::erase_if(fusible, [&](size_t i) {
    return !can_fuse(program.instructions[i].operation, program.instructions[i + 1].operation);
  });
  return fusible;
}

}  // namespace

Plan::Plan(const Kernels& kernels, const Program& program, const Cut& cut, const Capacity& capacity)
    : fusible(fusible_instructions(program, cut)),
      weights(kernels.traits, program, cut),
      cache(kernels.traits, program, cut, capacity),
      workspace(kernels.traits, program, cut, capacity, fusible, cache.groups()),
      kernels_(kernels),
      program_(program),
      cut_(cut) {}

MemoryNeed Plan::need() const {
  // An allowance for what a driver keeps of one instruction's launches in each recording.
  constexpr uint64_t kRecordedBytes = 2048;
  const uint64_t recorded =
      kernels_.traits.most_recordings * kRecordedBytes * (cut_.end - cut_.begin);
  return {.weights = weights.bytes(),
          .workspace = workspace.bytes() + workspace.own_bytes() + recorded,
          .page = cache.page_bytes(),
          .shareable = workspace.bytes()};
}

Launches Plan::encode(const StepShape& shape) const {
  std::set<size_t> fused = fusible;
  // Attention can store a row's key and value only if no other row of the step reads them. Within
  // a slab that shows in the runs, but a sequence may have one row in each of two slabs.
  if (shape.run_rows > 1 || shape.rows[0] > workspace.slab_rows()) {
    std::erase_if(fused, [&](size_t i) {
      return std::holds_alternative<RopeStore>(program_.instructions[i].operation);
    });
  }
  Launches launches;
  for (Launches& list : encode_lists(shape, fused)) {
    std::move(list.begin(), list.end(), std::back_inserter(launches));
  }
  return launches;
}

std::vector<Launches> Plan::encode_lists(const StepShape& shape,
                                         const std::set<size_t>& fused) const {
  std::vector<Launches> lists(cut_.end - cut_.begin);
  const auto first_task = [&](Launches& launches, RowSet set) {
    return Task{kernels_.traits, program_, weights, cache, workspace, shape, launches, set};
  };
  for (size_t i = cut_.begin; i < cut_.end; ++i) {
    if (fused.contains(i)) continue;
    const Operation& operation = program_.instructions[i].operation;
    Task task = first_task(lists[i - cut_.begin], row_set_of(program_, operation));
    if (takes_kept_batch(program_, operation)) {
      task.shape = shape.of_kept();
      task.row_set = RowSet::tokens;
      task.takes_kept_batch = true;
    }
    if (fused.contains(i - 1)) {
      task.norm = std::get_if<Norm>(&program_.instructions[i - 1].operation);
      task.store = std::get_if<RopeStore>(&program_.instructions[i - 1].operation);
    }
    for (; task.rows() > 0; ++task.slab) kernels_.encode_operation(task, operation);
  }
  if (workspace.has_logits()) {
    for (Task task = first_task(lists.back(), RowSet::scored); task.rows() > 0; ++task.slab) {
      kernels_.encode_best_logits(task, program_.logits.value());
    }
  }
  return lists;
}

}  // namespace suri::gpu
