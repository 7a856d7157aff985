#include "runtime/ferry_plan.h"

#include <algorithm>
#include <cmath>

namespace suri {
namespace {

/// What a CPU multiplies and adds in the time that a byte takes to cross: a desktop's 1.2 trillion
/// a second, over 12 GB a second. The GPU's own time is small beside either.
constexpr double kWorkPerByte = 100;
/// A CPU takes about this many times as long over floats as over quantized weights.
constexpr double kFloatWork = 3;
/// A CPU reads a weight again for every 256 rows, from memory that is four times as fast as the
/// link. That, and not the arithmetic, sets its pace where each row uses few of many experts.
constexpr double kRowsPerCrossing = 256 * 4;
/// Starting a trip and waiting for its end take as long as this many bytes more.
constexpr double kTripBytes = 1 << 20;
/// A step of replies has up to 64 rows, and guesses besides. They stay with the CPU.
constexpr double kFewestFerriedRows = 128;

bool can_ferry(const Program& program, const Operation& operation, const Backend& gpu) {
  return !operands(operation).matrices.empty() && !std::holds_alternative<Adapt>(operation) &&
         row_set_of(program, operation) != RowSet::scored && gpu.supports(program, operation);
}

/// Weights cross once, all experts included. Each row then spares the CPU its work, but its values
/// must cross too. Infinite if those cost more than they spare.
double rows_that_repay(const Program& program, const Operation& operation, const FerryGpu& gpu) {
  const Operands used = operands(operation);
  double bytes = kTripBytes;
  double spared = 0;
  for (const WeightId id : used.matrices) {
    const Weight& weight = program.weights[id];
    const double matrices = matrices_for_row(program, operation, weight);
    const double each = type_info(weight.type).block_values > 1 ? 1 : kFloatWork;
    spared += std::max(matrices * weight.rows * weight.columns * each / kWorkPerByte,
                       static_cast<double>(weight.bytes()) / kRowsPerCrossing);
    bytes += static_cast<double>(gpu.ferried_bytes(weight));
  }
  for (const std::vector<ValueId>* values : {&used.inputs, &used.outputs}) {
    for (const ValueId id : *values) spared -= double{sizeof(float)} * program.values[id].width;
  }
  return spared > 0 ? std::max(std::ceil(bytes / spared), kFewestFerriedRows) : HUGE_VAL;
}

}  // namespace

FerryPlan FerryPlan::of(const Program& program, const Placement& placement, const Backend* cpu,
                        const FerryRequest& request, int rows) {
  if (request.gpu == nullptr) return {};
  FerryPlan plan{request.gpu, request.slots};
  for (const PlacedCut& placed : placement) {
    for (size_t i = placed.cut.begin; placed.backend == cpu && i < placed.cut.end; ++i) {
      const Operation& operation = program.instructions[i].operation;
      if (!can_ferry(program, operation, *request.gpu)) continue;
      const double least = request.stated_rows > 0
                               ? request.stated_rows
                               : rows_that_repay(program, operation, *request.gpu);
      if (least <= rows) plan.least_rows[i] = static_cast<int>(least);
    }
  }
  return plan;
}

FerryLoad FerryPlan::load(int rows) const {
  FerryLoad load{.rows = rows, .slots = slots};
  for (const auto& [instruction, least] : least_rows) load.instructions.push_back(instruction);
  return load;
}

FerryPlan FerryPlan::for_all_of(const Program& program) const {
  FerryPlan all{gpu, slots};
  for (size_t i = 0; i < program.instructions.size(); ++i) all.least_rows[i] = 1;
  return all;
}

}  // namespace suri
