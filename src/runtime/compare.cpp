#include "runtime/compare.h"

#include "program/fields.h"

namespace suri {
namespace {

/// Allows for inputs quantized to bytes. Their error is about 1% for normal values, and several
/// times that beside the outliers of real models. Faulty kernels are off by tens of percent.
constexpr double kQuantizedTolerance = 0.08;
/// Allows for inputs rounded to BF16: about 0.2%, and again several times that beside outliers.
constexpr double kBrainFloatTolerance = 0.03;
/// Allows for half-precision inputs and caches.
constexpr double kFloatTolerance = 0.01;

}  // namespace

PageTables SimpleTables::make(const Program& program, std::span<const int> pages,
                              int first_position, int rows) {
  std::vector<int>& snapshots = recurrent_.emplace_back(rows + 1, kNoPage);
  if (first_position > 0) snapshots.front() = pages.front();
  snapshots.back() = pages.front();
  PageTables tables;
  for (GroupId group = 0; group < std::ssize(program.groups); ++group) {
    tables.push_back(program.is_recurrent(group) ? snapshots : pages);
  }
  return tables;
}

KnownValues made_up_fed(const Program& program, const Batch& batch, std::minstd_rand& random) {
  KnownValues known;
  for (const ValueId id : program.fed) {
    const Value& value = program.values[id];
    known[id].resize(static_cast<size_t>(value.width) * batch.rows(value.rows));
    for (float& x : known[id]) x = static_cast<float>(random() % 2001) / 1000 - 1;
  }
  return known;
}

void add_made_up_spans(const Program& program, bool causal, Batch& batch) {
  const int rows = batch.rows(RowSet::tokens);
  const int size = rows / 3;
  if (size == 0 || (causal ? program.pictures : program.fed).empty()) return;
  for (int row = causal ? size : 0; row < (causal ? 2 * size : rows); ++row) {
    const int begin = row / size * size;
    batch.spans[row] = {begin, std::min(rows, begin + size)};
    batch.coordinates[row] = {begin, begin + row % size / 2, begin + row % 2};
  }
}

void replace_inputs(Operation& operation, const std::map<ValueId, ValueId>& replacements) {
  const auto replace = [&](Role role, int& index) {
    if ((role == Role::input || role == Role::residual) && replacements.contains(index)) {
      index = replacements.at(index);
    }
  };
  visit_fields(operation, replace, [](const auto& /*setting*/) {});
}

Cut transparent_cut(const Program& program, size_t begin, size_t end) {
  Cut cut = Cut::of(program, begin, end);
  cut.outputs.clear();
  for (const Instruction& instruction : cut.instructions(program)) {
    for (const ValueId value : operands(instruction.operation).outputs)
      cut.outputs.push_back(value);
  }
  return cut;
}

KnownValues run_on(const Program& program, const Cut& cut, Segment& segment, const Batch& batch,
                   const KnownValues& known) {
  for (const ValueId value : cut.inputs) segment.write(value, known.at(value));
  segment.run(batch, {});
  KnownValues outputs;
  for (const ValueId id : cut.outputs) {
    const Value& value = program.values[id];
    outputs[id].resize(static_cast<size_t>(value.width) * batch.rows(value.rows));
    segment.read(id, 0, outputs[id]);
  }
  return outputs;
}

std::span<const float> residual_of(const Operation& operation, const KnownValues& known) {
  return std::visit(
      [&](const auto& op) -> std::span<const float> {
        if constexpr (requires { op.residual; }) {
          if (op.residual) return known.at(*op.residual);
        }
        return {};
      },
      operation);
}

double tolerance_of(const Program& program, const Operation& operation) {
  double tolerance = kFloatTolerance;
  for (const WeightId id : operands(operation).matrices) {
    const WeightType type = program.weights[id].type;
    if (type_info(type).block_values > 1) return kQuantizedTolerance;
    if (type == WeightType::BF16) tolerance = kBrainFloatTolerance;
  }
  return tolerance;
}

Deviation Deviation::of(std::span<const float> got, std::span<const float> wanted,
                        std::span<const float> residual) {
  constexpr double kRounding = 1e-4;  // of the sum, next to which a tiny addition is noise
  const auto square = [](double x) { return x * x; };
  Deviation sums;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double own = residual.empty() ? wanted[i] : wanted[i] - residual[i];
    sums.difference += square(static_cast<double>(got[i]) - wanted[i]);
    sums.result += square(own) + square(kRounding * wanted[i]);
  }
  return sums;
}

}  // namespace suri
