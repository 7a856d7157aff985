#include "engine/guesser.h"

#include <algorithm>

#include "program/cut.h"

namespace suri {
namespace {

constexpr int kRememberedTrials = 32;
constexpr int kDefaultGuesses = 15;
/// Even where rows are cheap, reading the weights hides the arithmetic of only this many. A step of
/// more costs at least so much. Both are estimates, from the instructions in CUDA's product.
constexpr int kHiddenRows = 4;
constexpr double kLeastCostOfMoreRows = 1.8;

}  // namespace

void HitRate::record(bool hit) {
  trials_ = std::min(trials_ + 1, kRememberedTrials);
  drift(hit ? 1 : 0, 1.0 / trials_);
}

RowBytes::RowBytes(const Program& program) {
  for (const Instruction& instruction : program.instructions) {
    double& sum = std::holds_alternative<Experts>(instruction.operation) ? experts : common;
    for (const WeightId id : operands(instruction.operation).matrices) {
      const Weight& weight = program.weights[id];
      const double matrix = static_cast<double>(weight.bytes()) / weight.count;
      sum += matrix * matrices_for_row(program, instruction.operation, weight);
    }
  }
}

GuessPolicy::GuessPolicy(const Program& program, double row_cost, int most, double draft_cost)
    : most_(most < 0 ? kDefaultGuesses : most), draft_cost_(draft_cost) {
  // Each row goes to experts of its own, so it pays for reading them too.
  const RowBytes bytes(program);
  row_cost_ = (row_cost * bytes.common + bytes.experts) / bytes.total();
}

std::vector<int> GuessPolicy::choose(std::span<const Chances> sequences,
                                     const Scheduler::Load& load) const {
  if (sequences.empty()) return {};
  Choice best = choose_within(sequences, load.rows, load.spare_rows);
  if (load.rows <= kHiddenRows && step_cost(kHiddenRows + 1) < kLeastCostOfMoreRows) {
    Choice few =
        choose_within(sequences, load.rows, std::min(load.spare_rows, kHiddenRows - load.rows));
    if (few.tokens_for_cost > best.tokens_for_cost) best = std::move(few);
  }
  return std::move(best.counts);
}

GuessPolicy::Choice GuessPolicy::choose_within(std::span<const Chances> sequences, int rows,
                                               int spare) const {
  std::vector<int> counts(sequences.size());
  const auto drafts = static_cast<double>(sequences.size());
  const double guess_cost = row_cost_ + draft_cost_ * step_cost(drafts) / drafts;
  double tokens = rows;
  double cost = step_cost(rows);
  std::vector<double> all_right(sequences.size(), 1);
  // Sequences take turns, and one that is refused is out.
  for (int round = 0, spare_before = -1; spare != spare_before; ++round) {
    spare_before = spare;
    for (size_t i = 0; i < sequences.size() && spare > 0; ++i) {
      if (counts[i] < round || round == std::ssize(sequences[i])) continue;
      all_right[i] *= sequences[i][round];
      if (all_right[i] / guess_cost <= tokens / cost) continue;
      tokens += all_right[i];
      cost += guess_cost;
      ++counts[i];
      ++rows;
      --spare;
    }
  }
  if (rows > kHiddenRows) cost += std::max(0.0, kLeastCostOfMoreRows - step_cost(rows));
  return {std::move(counts), tokens / cost};
}

}  // namespace suri
