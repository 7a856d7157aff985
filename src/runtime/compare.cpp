#include "runtime/compare.h"

#include <cmath>

namespace suri {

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

double relative_error(std::span<const float> got, std::span<const float> wanted,
                      std::span<const float> residual) {
  constexpr double kRounding = 1e-4;  // of the sum, next to which a tiny addition is noise
  const auto square = [](double x) { return x * x; };
  double difference = 0;
  double length = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double own = residual.empty() ? wanted[i] : wanted[i] - residual[i];
    difference += square(static_cast<double>(got[i]) - wanted[i]);
    length += square(own) + square(kRounding * wanted[i]);
  }
  return difference == 0 ? 0 : std::sqrt(difference / length);
}

}  // namespace suri
