#include "runtime/placement.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/error.h"

namespace suri {
namespace {

/// For each instruction, the index of its device.
using Assignment = std::vector<int>;

/// The layer that each instruction goes with. What comes before the first goes with that, and what
/// follows the last is one more.
std::vector<int> layers_of(const Program& program) {
  const std::vector<Instruction>& instructions = program.instructions;
  size_t output_begin = instructions.size();
  while (output_begin > 0 && instructions[output_begin - 1].layer < 0) --output_begin;
  std::vector<int> layers(instructions.size(), count_layers(program));
  int layer = 0;
  for (size_t i = 0; i < output_begin; ++i)
    layers[i] = layer = std::max(layer, instructions[i].layer);
  return layers;
}

/// The device of the layer that has so many before it and after it.
int device_of_layer(const Devices& devices, const Split& split, int earlier, int later) {
  for (int gpu = 0; gpu < std::ssize(split.layers); ++gpu) {
    later -= split.layers[gpu];
    if (later < 0) return gpu + 1;
  }
  auto device = static_cast<int>(devices.size());
  for (const int layers : std::views::reverse(split.remote_cpu_layers)) {
    --device;
    earlier -= layers;
    if (earlier < 0) return device;
  }
  return kCpuDevice;
}

/// Instructions that cannot be parted go where the first of them belongs, or else all to the CPU.
Assignment assign_by_layer(const Program& program, const Devices& devices, const Split& split) {
  const std::vector<int> layers = layers_of(program);
  const int output_layer = count_layers(program);
  Assignment assignment;
  for (const size_t end : cut_points(program)) {
    const size_t begin = assignment.size();
    int device = device_of_layer(devices, split, layers[begin], output_layer - layers[begin]);
    for (size_t i = begin; i < end; ++i) {
      const Operation& operation = program.instructions[i].operation;
      const bool held_back =
          layers[i] < split.cpu_expert_layers && std::holds_alternative<Experts>(operation);
      if (held_back || !devices[device]->supports(program, operation)) device = kCpuDevice;
    }
    assignment.resize(end, device);
  }
  return assignment;
}

size_t end_of_run(const Assignment& assignment, size_t begin) {
  size_t end = begin;
  while (end < assignment.size() && assignment[end] == assignment[begin]) ++end;
  return end;
}

/// A step reads only a few rows of a table, so it is the first thing to leave a GPU, unless it is
/// also the output matrix of the same cut.
void keep_tables_on_cpu(const Program& program, Assignment& assignment) {
  for (size_t i = 0; i < assignment.size(); ++i) {
    const auto* embed = std::get_if<Embed>(&program.instructions[i].operation);
    if (embed == nullptr) continue;
    bool tied = false;
    for (size_t later = i, end = end_of_run(assignment, i); later < end && !tied; ++later) {
      const std::vector<WeightId> used = operands(program.instructions[later].operation).matrices;
      tied = std::find(used.begin(), used.end(), embed->tokens) != used.end();
    }
    if (!tied) assignment[i] = kCpuDevice;
  }
}

/// A norm or a gather alone is not worth the trip to a GPU.
void keep_light_runs_on_cpu(const Program& program, Assignment& assignment) {
  for (size_t begin = 0, end = 0; begin < assignment.size(); begin = end) {
    end = end_of_run(assignment, begin);
    bool heavy = false;
    for (size_t i = begin; i < end && !heavy; ++i) {
      const Operands used = operands(program.instructions[i].operation);
      heavy = !used.matrices.empty() || used.state;
    }
    for (size_t i = begin; i < end && !heavy; ++i) assignment[i] = kCpuDevice;
  }
}

}  // namespace

std::string gpu_names(const Devices& devices) {
  std::string names;
  for (const Backend* gpu : gpus_of(devices)) names += (names.empty() ? "" : " or ") + gpu->name();
  return names;
}

int count_layers(const Program& program) {
  int layers = 0;
  for (const Instruction& instruction : program.instructions) {
    layers = std::max(layers, instruction.layer + 1);
  }
  return layers;
}

int count_own_layers(const Program& program, const Cut& cut) {
  std::map<int, size_t> homes;  // by layer
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const Instruction& instruction = program.instructions[i];
    if (instruction.layer < 0) continue;
    homes.try_emplace(instruction.layer, i);
    if (operands(instruction.operation).state) homes[instruction.layer] = i;
  }
  return static_cast<int>(std::ranges::count_if(
      homes, [&](const auto& home) { return home.second >= cut.begin && home.second < cut.end; }));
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
  if (split.gpu_layers() == 0 && split.remote_cpu_layers.empty())
    return place_whole(program, *devices[kCpuDevice]);
  Assignment assignment = assign_by_layer(program, devices, split);
  if (!split.moves_tables) keep_tables_on_cpu(program, assignment);
  keep_light_runs_on_cpu(program, assignment);
  Placement placement;
  for (size_t begin = 0, end = 0; begin < assignment.size(); begin = end) {
    end = end_of_run(assignment, begin);
    placement.push_back({devices[assignment[begin]], Cut::of(program, begin, end)});
  }
  return placement;
}

bool uses_device(const Placement& placement, const Backend* device) {
  return std::any_of(placement.begin(), placement.end(),
                     [&](const PlacedCut& placed) { return placed.backend == device; });
}

bool can_share_workspaces(const Program& program, const Placement& placement) {
  std::map<ValueId, const Backend*> intact;  // with the device that holds each
  for (const auto& [backend, cut] : placement) {
    std::erase_if(intact, [device = backend](const auto& held) { return held.second == device; });
    for (const ValueId value : cut.inputs) {
      const bool is_fed = std::ranges::find(program.fed, value) != program.fed.end();
      if (!is_fed && !intact.contains(value)) return false;
    }
    for (const ValueId value : cut.outputs) intact[value] = backend;
  }
  const auto is_intact = [&](ValueId value) { return intact.contains(value); };
  return std::ranges::all_of(program.lent, is_intact) &&
         (!program.hidden || is_intact(*program.hidden));
}

}  // namespace suri
