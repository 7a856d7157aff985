#include "runtime/placement.h"

#include <algorithm>

#include "base/error.h"

namespace suri {
namespace {

/// For each instruction, whether it runs on the GPU.
using Sides = std::vector<bool>;

Sides sides_by_layer(const Program& program, const Backend& gpu, const Split& split) {
  const std::vector<Instruction>& instructions = program.instructions;
  const int layers = count_layers(program);
  size_t output_begin = instructions.size();
  while (output_begin > 0 && instructions[output_begin - 1].layer < 0) --output_begin;

  Sides sides(instructions.size());
  int layer = 0;  // what comes before the first layer goes with it
  for (size_t i = 0; i < instructions.size(); ++i) {
    const Operation& operation = instructions[i].operation;
    layer = i < output_begin ? std::max(layer, instructions[i].layer) : layers;
    const bool held_back =
        layer < split.cpu_expert_layers && std::holds_alternative<Experts>(operation);
    sides[i] = layers - layer < split.gpu_layers && !held_back && gpu.supports(program, operation);
    if (!can_cut_before(program, i)) sides[i - 1] = sides[i] = sides[i - 1] && sides[i];
  }
  return sides;
}

/// A step reads only a few rows of a table, so it would waste the GPU's memory, unless it is also
/// the output matrix of the same cut.
void keep_tables_on_cpu(const Program& program, Sides& sides) {
  for (size_t i = 0; i < sides.size(); ++i) {
    const auto* embed = std::get_if<Embed>(&program.instructions[i].operation);
    if (embed == nullptr) continue;
    bool tied = false;
    for (size_t later = i; later < sides.size() && sides[later] && !tied; ++later) {
      const std::vector<WeightId> used = operands(program.instructions[later].operation).matrices;
      tied = std::find(used.begin(), used.end(), embed->tokens) != used.end();
    }
    sides[i] = tied;
  }
}

size_t end_of_run(const Sides& sides, size_t begin) {
  size_t end = begin;
  while (end < sides.size() && sides[end] == sides[begin]) ++end;
  return end;
}

/// A norm or a gather alone is not worth the trip to the GPU.
void keep_light_runs_on_cpu(const Program& program, Sides& sides) {
  for (size_t begin = 0, end = 0; begin < sides.size(); begin = end) {
    end = end_of_run(sides, begin);
    bool heavy = false;
    for (size_t i = begin; i < end && !heavy; ++i) {
      const Operands used = operands(program.instructions[i].operation);
      heavy = !used.matrices.empty() || used.state;
    }
    for (size_t i = begin; i < end && !heavy; ++i) sides[i] = false;
  }
}

}  // namespace

int count_layers(const Program& program) {
  int layers = 0;
  for (const Instruction& instruction : program.instructions) {
    layers = std::max(layers, instruction.layer + 1);
  }
  return layers;
}

Placement place_whole(const Program& program, Backend& backend) {
  for (const Instruction& instruction : program.instructions) {
    if (!backend.supports(program, instruction.operation)) {
      fail("{} cannot run this model's {} ({})", backend.name(), instruction.name,
           kind_name(instruction.operation));
    }
  }
  return {{&backend, Cut::of(program, 0, program.instructions.size())}};
}

Placement place_split(const Program& program, const Devices& devices, const Split& split) {
  if (devices.gpu == nullptr || split.gpu_layers == 0) return place_whole(program, *devices.cpu);
  Sides sides = sides_by_layer(program, *devices.gpu, split);
  keep_tables_on_cpu(program, sides);
  keep_light_runs_on_cpu(program, sides);
  Placement placement;
  for (size_t begin = 0, end = 0; begin < sides.size(); begin = end) {
    end = end_of_run(sides, begin);
    placement.push_back({sides[begin] ? devices.gpu : devices.cpu, Cut::of(program, begin, end)});
  }
  return placement;
}

bool can_share_workspaces(const Program& program, const Placement& placement) {
  // Neighbouring cuts are on different devices.
  for (size_t i = 1; i < placement.size(); ++i) {
    const std::vector<ValueId>& given = placement[i - 1].cut.outputs;
    const auto is_given = [&](std::optional<ValueId> value) {
      return std::find(given.begin(), given.end(), value) != given.end();
    };
    const std::vector<ValueId>& wanted = placement[i].cut.inputs;
    if (!std::all_of(wanted.begin(), wanted.end(), is_given)) return false;
    if (i + 1 < placement.size() && is_given(program.hidden)) return false;
  }
  return true;
}

}  // namespace suri
