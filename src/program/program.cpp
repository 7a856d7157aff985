#include "program/program.h"

#include <algorithm>
#include <array>

namespace suri {
namespace {

std::vector<int> present(std::initializer_list<std::optional<int>> ids) {
  std::vector<int> found;
  for (const std::optional<int>& id : ids) {
    if (id) found.push_back(*id);
  }
  return found;
}

Operands operands_of(const Embed& op) {
  return {.outputs = {op.out}, .tables = present({op.tokens, op.positions, op.types})};
}

Operands operands_of(const Norm& op) {
  return {.inputs = present({op.in, op.residual}), .outputs = {op.out}};
}

Operands operands_of(const Linear& op) {
  Operands found{.inputs = present({op.in, op.residual})};
  for (const Linear::Part& part : op.parts) {
    found.outputs.push_back(part.out);
    found.matrices.push_back(part.affine.weight);
  }
  return found;
}

Operands operands_of(const GatedLinear& op) {
  return {.inputs = {op.in}, .outputs = {op.out}, .matrices = {op.gate.weight, op.up.weight}};
}

Operands operands_of(const RopeStore& op) {
  return {.inputs = {op.queries, op.keys, op.values}, .outputs = {op.out}, .state = op.state};
}

Operands operands_of(const Attention& op) {
  return {.inputs = {op.queries}, .outputs = {op.out}, .state = op.state};
}

Operands operands_of(const Route& op) {
  return {.inputs = {op.scores}, .outputs = {op.experts, op.shares}};
}

Operands operands_of(const Experts& op) {
  return {.inputs = present({op.in, op.experts, op.shares, op.residual}),
          .outputs = {op.out},
          .matrices = {op.gate, op.up, op.down}};
}

Operands operands_of(const Gather& op) { return {.inputs = {op.in}, .outputs = {op.out}}; }

}  // namespace

Operands operands(const Operation& operation) {
  return std::visit([](const auto& op) { return operands_of(op); }, operation);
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
