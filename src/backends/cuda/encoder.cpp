#include "backends/cuda/encoder.h"

#include <algorithm>

namespace suri::cuda {
namespace {

constexpr gpu::Traits kTraits{
    .largest_head = kLargestHead,
    // What the kernels that choose and group them have shared memory for.
    .most_experts = 4096,
    // Enough to fill the largest block of attention when two query heads share a KV head.
    .run_rows = 64,
    .head_bytes = head_bytes,
    .prepared_bytes = prepared_bytes,
    .most_recordings = 64,
    // An estimate: rows share the reading of the weights, which takes most of a small step.
    .row_cost = 0.03};

void encode(const Task& task, const Embed& op) {
  using Index = EmbedParameters::Index;
  const int width = task.width(op.out);
  const auto look_up = [&](Index index, WeightId id, float scale) {
    const Weight& weight = task.program.weights[id];
    Settings settings = gpu::WeightLayout::of(weight.type).settings();
    settings.insert(whole_quads({width}));
    task.add_for_rows(
        {"embed", settings},
        EmbedParameters{task.table(), index, task.strips(id),
                        static_cast<uint32_t>(gpu::strip_bytes(weight)), pieces_in_row(weight),
                        width, scale * weight.scale(0), task.value(op.out)},
        task.rows());
  };
  look_up(Index::token, op.tokens, op.scale);
  if (op.positions) look_up(Index::position, *op.positions, 1);
  if (op.types) look_up(Index::token_type, *op.types, 1);
}

void encode(const Task& task, const Norm& op) {
  const int width = task.width(op.in);
  task.add_for_rows({"normalize", {whole_quads({width})}},
                    NormParameters{task.live_rows(), task.value(op.in), task.copy_of(op.normalizer),
                                   task.value(op.residual), width, task.value(op.out)},
                    task.rows());
}

void encode(const Task& task, const Gather& op) {
  const int width = task.width(op.in);
  task.add_for_rows(
      {"gather", {whole_quads({width})}},
      GatherParameters{task.live_rows(), task.value(op.in), width, task.value(op.out)},
      task.rows());
}

void encode(const Task& task, const Route& op) {
  const int count = task.width(op.scores);
  task.add_for_rows(
      {"route"},
      RouteParameters{task.live_rows(), task.value(op.scores), count, task.width(op.experts),
                      op.renormalize, task.value(op.experts), task.value(op.shares)},
      task.rows(), kReduceBytes + count * static_cast<int>(sizeof(int)));
}

// TEMPORARY, with `Traits::is_current`.
template <class Op>
void encode(const Task& /*task*/, const Op& /*op*/) {}

class Kernels final : public gpu::Kernels {
 public:
  explicit Kernels(const Target& target) : gpu::Kernels(kTraits), target_(target) {}

  void encode_operation(const gpu::Task& task, const Operation& operation) const override {
    std::visit([&](const auto& op) { encode(Task{task, target_}, op); }, operation);
  }

  void encode_best_logits(const gpu::Task& shared, ValueId logits) const override {
    const Task task{shared, target_};
    task.add({"best_logits"},
             BestLogitsParameters{task.table(), task.value(logits), task.width(logits),
                                  pointer_to<BestLogits>(task.workspace.best(task.slab))},
             {task.rows(), 1, 1}, kBestLogitsThreads, sizeof(int));
  }

  /// Kernels take memory too, so no step is left to compile one. The choice depends only on the
  /// number of rows, and on whether each is a run of its own.
  std::vector<gpu::StepShape> shapes_to_compile(const Capacity& capacity) const override {
    std::vector<gpu::StepShape> shapes;
    for (int64_t power = 1; power < int64_t{2} * capacity.rows; power *= 2) {
      const auto rows = static_cast<int>(std::min<int64_t>(power, capacity.rows));
      const int scored = std::min(rows, gpu::power_of_two_above(capacity.scored_rows));
      shapes.push_back({{rows, rows, scored}, 1, std::min(rows, 2), kPageTokens});
    }
    return shapes;
  }

 private:
  Target target_;
};

}  // namespace

std::unique_ptr<gpu::Kernels> make_kernels(const Target& target) {
  return std::make_unique<Kernels>(target);
}

Settings::value_type whole_quads(std::initializer_list<int> widths) {
  return {"whole_quads",
          std::all_of(widths.begin(), widths.end(), [](int width) { return width % 4 == 0; })};
}

}  // namespace suri::cuda
