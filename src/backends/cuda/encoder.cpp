#include "backends/cuda/encoder.h"

#include <algorithm>
#include <bit>

namespace suri::cuda {
namespace {

void encode(const Step& step, const Embed& op) {
  using Index = EmbedParameters::Index;
  const int width = step.width(op.out);
  const auto look_up = [&](Index index, WeightId id, float scale) {
    const Weight& weight = step.program.weights[id];
    Settings settings = layout_settings(weight.type);
    settings.insert(whole_quads({width}));
    step.add_for_rows(
        {"embed", settings},
        EmbedParameters{step.plan.table(), index, step.plan.weights.strips(id), strip_bytes(weight),
                        pieces_in_row(weight), width, scale * weight.scale(0), step.value(op.out)},
        step.rows(RowSet::tokens));
  };
  look_up(Index::token, op.tokens, op.scale);
  if (op.positions) look_up(Index::position, *op.positions, 1);
  if (op.types) look_up(Index::token_type, *op.types, 1);
}

void encode(const Step& step, const Norm& op) {
  const int width = step.width(op.in);
  step.add_for_rows(
      {"normalize", {whole_quads({width})}},
      NormParameters{step.live(op.out), step.value(op.in), step.plan.weights.copy_of(op.normalizer),
                     step.value(op.residual), width, step.value(op.out)},
      step.rows(step.row_set(op.out)));
}

void encode(const Step& step, const Gather& op) {
  const int width = step.width(op.in);
  step.add_for_rows(
      {"gather", {whole_quads({width})}},
      GatherParameters{step.live(op.out), step.value(op.in), width, step.value(op.out)},
      step.rows(step.row_set(op.out)));
}

void encode(const Step& step, const Route& op) {
  const int count = step.width(op.scores);
  step.add_for_rows(
      {"route"},
      RouteParameters{step.live(op.scores), step.value(op.scores), count, step.width(op.experts),
                      op.renormalize, step.value(op.experts), step.value(op.shares)},
      step.rows(step.row_set(op.scores)), kReduceBytes + count * static_cast<int>(sizeof(int)));
}

void encode_best_logits(const Step& step, ValueId logits, BestLogits* best) {
  step.launches.emplace_back(
      Kernel{"best_logits"},
      BestLogitsParameters{step.plan.table(), step.value(logits), step.width(logits), best},
      std::array{step.rows(RowSet::scored), 1, 1}, kBestLogitsThreads, sizeof(int));
}

/// `before` is the instruction before, if that is fused with this one.
void encode_instruction(const Step& step, const Operation& operation, const Operation* before) {
  std::visit(
      [&]<class Op>(const Op& op) {
        if constexpr (std::is_same_v<Op, Linear> || std::is_same_v<Op, GatedLinear>) {
          encode(step, op, std::get_if<Norm>(before));
        } else if constexpr (std::is_same_v<Op, Attention>) {
          encode(step, op, std::get_if<RopeStore>(before));
        } else {
          encode(step, op);
        }
      },
      operation);
}

std::vector<std::vector<Launch>> encode_lists(const Target& target, const SegmentPlan& plan,
                                              const gpu::StepShape& shape, BestLogits* best,
                                              bool fuses) {
  const Program& program = plan.program;
  const auto is_fused = [&](size_t index) { return fuses && plan.fused.contains(index); };
  std::vector<std::vector<Launch>> lists(plan.cut.end - plan.cut.begin);
  for (size_t i = plan.cut.begin; i < plan.cut.end; ++i) {
    const Operation& operation = program.instructions[i].operation;
    const Step step{target, program, plan, shape, lists[i - plan.cut.begin]};
    if (is_fused(i) || step.rows(row_set_of(program, operation)) == 0) continue;
    encode_instruction(step, operation,
                       is_fused(i - 1) ? &program.instructions[i - 1].operation : nullptr);
  }
  if (plan.has_logits) {
    const Step step{target, program, plan, shape, lists.back()};
    if (step.rows(RowSet::scored) > 0) encode_best_logits(step, program.logits.value(), best);
  }
  return lists;
}

}  // namespace

Settings layout_settings(WeightType type) {
  const gpu::WeightLayout& layout = gpu::WeightLayout::of(type);
  const auto table = std::bit_cast<std::array<int, 4>>(layout.table);
  return {{"family", static_cast<int>(layout.family)},
          {"low_bits", layout.low_bits},
          {"high_bits", layout.high_bits},
          {"zero", layout.zero},
          {"table0", table[0]},
          {"table1", table[1]},
          {"table2", table[2]},
          {"table3", table[3]},
          {"groups", layout.groups},
          {"has_min", layout.has_min},
          {"factor_bits", layout.factor_bits},
          {"scale_zero", layout.scale_zero},
          {"block_shift", std::countr_zero(static_cast<unsigned>(layout.block_chunks))},
          {"scale_bits", layout.scale_bits},
          {"unit", std::bit_cast<int>(layout.unit)}};
}

Settings::value_type whole_quads(std::initializer_list<int> widths) {
  return {"whole_quads",
          std::all_of(widths.begin(), widths.end(), [](int width) { return width % 4 == 0; })};
}

bool can_fuse(const Operation& first, const Operation& second) {
  if (std::holds_alternative<RopeStore>(first)) return std::holds_alternative<Attention>(second);
  const auto* norm = std::get_if<Norm>(&first);
  if (norm == nullptr || norm->residual) return false;
  const auto* linear = std::get_if<Linear>(&second);
  return linear != nullptr ? linear->residual != norm->out
                           : std::holds_alternative<GatedLinear>(second);
}

uint64_t scratch_bytes(const Program& program, const Operation& operation,
                       const Capacity& capacity) {
  const int rows = capacity.max_rows(row_set_of(program, operation));
  if (const auto* experts = std::get_if<Experts>(&operation)) {
    return experts_scratch_bytes(program, *experts, rows);
  }
  uint64_t most = 0;
  for (const WeightId id : operands(operation).matrices) {
    most = std::max(most, product_scratch_bytes(program.weights[id], rows));
  }
  return most;
}

std::vector<Launch> encode_fused(const Target& target, const SegmentPlan& plan,
                                 const gpu::StepShape& shape, BestLogits* best) {
  std::vector<Launch> launches;
  for (std::vector<Launch>& list : encode_lists(target, plan, shape, best, true)) {
    std::move(list.begin(), list.end(), std::back_inserter(launches));
  }
  return launches;
}

std::vector<Launch> encode_each_kernel(const Target& target, const SegmentPlan& plan) {
  std::set<Kernel> seen;
  std::vector<Launch> launches;
  // The choice depends only on the number of rows, and on whether each is a run of its own.
  const Capacity& capacity = plan.capacity;
  for (int64_t power = 1; power < int64_t{2} * capacity.rows; power *= 2) {
    const auto rows = static_cast<int>(std::min<int64_t>(power, capacity.rows));
    const int scored = std::min(rows, gpu::power_of_two_above(capacity.scored_rows));
    const gpu::StepShape shape{{rows, rows, scored}, 1, std::min(rows, 2), kPageTokens};
    for (Launch& launch : encode_fused(target, plan, shape, nullptr)) {
      if (seen.insert(launch.kernel).second) launches.push_back(std::move(launch));
    }
  }
  return launches;
}

std::vector<std::vector<Launch>> encode_apart(const Target& target, const SegmentPlan& plan,
                                              const gpu::StepShape& shape, BestLogits* best) {
  return encode_lists(target, plan, shape, best, false);
}

}  // namespace suri::cuda
