#include "runtime/dealing.h"

#include <algorithm>
#include <limits>

#include "program/cut.h"
#include "runtime/placement.h"

namespace suri {

double output_cost(const Program& program) {
  double in_layers = 0;
  double outside = 0;
  for (const Instruction& instruction : program.instructions) {
    for (const WeightId id : operands(instruction.operation).matrices) {
      const Weight& weight = program.weights[id];
      const int used = matrices_for_row(program, instruction.operation, weight);
      (instruction.layer < 0 ? outside : in_layers) +=
          static_cast<double>(weight.rows) * weight.columns * used;
    }
  }
  return in_layers > 0 ? outside / in_layers * count_layers(program) / 2 : 0;
}

std::optional<std::vector<int>> deal_layers(int layers, std::span<const double> speeds,
                                            double first_extra, const FindOverfull& find_overfull) {
  std::vector<int> most(speeds.size(), layers);
  while (true) {
    std::vector<int> dealt(speeds.size());
    const auto time_with_one_more = [&](size_t cpu) {
      if (dealt[cpu] == most[cpu]) return std::numeric_limits<double>::infinity();
      return (dealt[cpu] + 1 + (cpu == 0 ? first_extra : 0)) / speeds[cpu];
    };
    for (int layer = 0; layer < layers; ++layer) {
      size_t soonest = 0;
      for (size_t cpu = 1; cpu < speeds.size(); ++cpu) {
        if (time_with_one_more(cpu) < time_with_one_more(soonest)) soonest = cpu;
      }
      if (dealt[soonest]++ == most[soonest]) return std::nullopt;
    }
    const std::optional<size_t> overfull = find_overfull(dealt);
    if (!overfull) return dealt;
    if (dealt[*overfull] == 0) return std::nullopt;
    most[*overfull] = dealt[*overfull] - 1;
  }
}

}  // namespace suri
