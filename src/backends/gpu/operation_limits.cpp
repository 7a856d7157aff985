#include "backends/gpu/operation_limits.h"

#include "backends/gpu/step_table.h"
#include "base/error.h"

namespace suri::gpu {

bool OperationLimits::allow(const Program& program, const Operation& operation) const {
  const Operands used = operands(operation);
  const auto* store = std::get_if<RopeStore>(&operation);
  if (store && store->rotation && !program.rotations[*store->rotation].axes.empty()) return false;
  if (used.state) {
    const State& state = program.states[*used.state];
    return state.key_size <= largest_head && state.value_size == state.key_size &&
           state.group < kMostGroups;
  }
  if (const auto* route = std::get_if<Route>(&operation)) {
    return program.values[route->scores].width <= most_experts;
  }
  return used.matrices.empty() || program.weights[used.matrices[0]].count <= most_experts;
}

void OperationLimits::require(const Program& program, const Cut& cut,
                              std::string_view device) const {
  for (const Instruction& instruction : cut.instructions(program)) {
    if (!allow(program, instruction.operation)) {
      fail("{} cannot run this model's {}: its heads are too large or its experts too many", device,
           instruction.name);
    }
  }
}

}  // namespace suri::gpu
