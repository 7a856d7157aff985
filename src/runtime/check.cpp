#include "runtime/check.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace suri {
namespace {

/// Allows for inputs quantized to bytes. Their error is about 1% for normal values, and several
/// times that beside the outliers of real models. Faulty kernels are off by tens of percent.
constexpr double kQuantizedTolerance = 0.08;
/// Allows for half-precision inputs and caches.
constexpr double kFloatTolerance = 0.01;

using Values = std::map<ValueId, std::vector<float>>;

double tolerance_of(const Program& program, const Operation& operation) {
  const std::vector<WeightId> matrices = operands(operation).matrices;
  const bool quantized = std::any_of(matrices.begin(), matrices.end(), [&](WeightId id) {
    return type_info(program.weights[id].type).block_values > 1;
  });
  return quantized ? kQuantizedTolerance : kFloatTolerance;
}

std::optional<ValueId> residual_of(const Operation& operation) {
  return std::visit(
      [](const auto& op) -> std::optional<ValueId> {
        if constexpr (requires { op.residual; }) return op.residual;
        return std::nullopt;
      },
      operation);
}

/// A residual can be far larger than what an operation adds to it, and would hide its error.
double relative_error(std::span<const float> got, std::span<const float> wanted,
                      std::span<const float> residual) {
  constexpr double kRounding = 1e-4;  // of the sum, next to which a tiny addition is noise
  double difference = 0;
  double length = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double own = residual.empty() ? wanted[i] : wanted[i] - residual[i];
    difference += std::pow(static_cast<double>(got[i]) - wanted[i], 2);
    length += own * own + std::pow(kRounding * wanted[i], 2);
  }
  return difference == 0 ? 0 : std::sqrt(difference / length);
}

/// Runs a segment on `known` inputs, and returns its outputs.
Values run(const Program& program, const Cut& cut, Segment& segment, const Batch& batch,
           const Values& known) {
  for (const ValueId value : cut.inputs) segment.write(value, known.at(value));
  segment.run(batch, {});
  Values outputs;
  for (const ValueId id : cut.outputs) {
    const Value& value = program.values[id];
    outputs[id].resize(static_cast<size_t>(value.width) * batch.rows(value.rows));
    segment.read(id, 0, outputs[id]);
  }
  return outputs;
}

}  // namespace

std::vector<OperationCheck> check_device(const Program& program, std::span<const Token> tokens,
                                         bool causal, Backend& device, Backend& reference,
                                         const Progress& progress) {
  const auto count = static_cast<int>(tokens.size());
  std::vector<int> pages(pages_for(count));
  std::iota(pages.begin(), pages.end(), 0);
  const Capacity capacity{count, 1, count, {pages_for(count), pages_for(count)}};

  struct Step {
    Batch batch;
    Values known;
  };
  std::vector<Step> steps;
  const int split = causal && count > 1 ? count - 1 : count;
  for (int first = 0; first < count; first += split) {
    Batch& batch = steps.emplace_back().batch;
    const int rows = std::min(split, count - first);
    batch.add(tokens.subspan(first, rows), first, {pages, pages});
    for (int row = 0; row < rows; ++row) batch.keep(row, row + 1 == rows);
  }

  std::vector<OperationCheck> checks;
  std::vector<uint64_t> bytes_before = {0};  // the weights of the instructions before each
  for (const Instruction& instruction : program.instructions) {
    bytes_before.push_back(bytes_before.back());
    for (const WeightId id : operands(instruction.operation).matrices) {
      bytes_before.back() += program.weights[id].bytes();
    }
    checks.push_back({instruction.layer, instruction.name,
                      std::string(kind_name(instruction.operation)), 0,
                      tolerance_of(program, instruction.operation)});
  }
  for (size_t begin = 0, end = 1; begin < checks.size(); begin = end++) {
    while (!can_cut_before(program, end)) ++end;
    Cut cut = Cut::of(program, begin, end);
    cut.outputs.clear();
    for (const Instruction& instruction : cut.instructions(program)) {
      for (const ValueId value : operands(instruction.operation).outputs)
        cut.outputs.push_back(value);
    }
    const auto truth = reference.compile(program, cut, capacity, {});
    const auto tested = device.compile(program, cut, capacity, {});
    for (Step& step : steps) {
      const Values got = run(program, cut, *tested, step.batch, step.known);
      step.known.merge(run(program, cut, *truth, step.batch, step.known));
      for (size_t i = begin; i < end; ++i) {
        const Operation& operation = program.instructions[i].operation;
        const std::optional<ValueId> residual = residual_of(operation);
        for (const ValueId value : operands(operation).outputs) {
          const double error =
              relative_error(got.at(value), step.known.at(value),
                             residual ? step.known.at(*residual) : std::span<const float>());
          if (std::isnan(error) || error > checks[i].error) checks[i].error = error;
        }
      }
    }
    if (progress && bytes_before[end] > bytes_before[begin]) {
      progress("checking", bytes_before[end], bytes_before.back());
    }
  }
  return checks;
}

}  // namespace suri
