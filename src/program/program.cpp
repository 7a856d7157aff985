#include "program/program.h"

#include <algorithm>
#include <array>

#include "program/fields.h"

namespace suri {

Operands operands(const Operation& operation) {
  Operands found;
  const auto note = [&](Role role, int index) {
    if (role == Role::input || role == Role::residual) found.inputs.push_back(index);
    if (role == Role::output) found.outputs.push_back(index);
    if (role == Role::matrix) found.matrices.push_back(index);
    if (role == Role::table) found.tables.push_back(index);
    if (role == Role::written_state || role == Role::read_state) found.state = index;
  };
  visit_fields(operation, note, [](const auto& /*setting*/) {});
  return found;
}

RowSet row_set_of(const Program& program, const Operation& operation) {
  return program.values[operands(operation).outputs.front()].rows;
}

std::string_view kind_name(const Operation& operation) {
  constexpr std::array kNames = {"Embed",     "Norm",  "Linear",  "GatedLinear", "RopeStore",
                                 "Attention", "Route", "Experts", "Gather"};
  static_assert(kNames.size() == std::variant_size_v<Operation>);
  return kNames.at(operation.index());
}

GroupId Program::group_for(const StateGroup& group) {
  const auto id = std::find(groups.begin(), groups.end(), group) - groups.begin();
  if (id == std::ssize(groups)) groups.push_back(group);
  return static_cast<GroupId>(id);
}

int Program::short_context() const {
  int tokens = Rotation().short_context;
  for (const Rotation& rotation : rotations) tokens = std::min(tokens, rotation.short_context);
  return tokens;
}

}  // namespace suri
