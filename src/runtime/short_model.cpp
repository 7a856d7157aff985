#include "runtime/short_model.h"

#include <map>
#include <utility>

#include "base/format.h"
#include "runtime/compare.h"
#include "runtime/sample_program.h"

namespace suri {
namespace {

std::string kind_in_words(const Program& model, const Instruction& instruction) {
  std::string kind = format("{} {}", static_cast<int>(row_set_of(model, instruction.operation)),
                            signature_of(model, instruction));
  if (const std::optional<StateId> id = operands(instruction.operation).state) {
    const State& state = model.states[*id];
    kind += format(" {} {}", type_info(state.key_type).name, type_info(state.value_type).name);
  }
  return kind;
}

/// Adds to `layers` those that store the keys and values which they read.
void add_storing_layers(std::span<const Instruction> instructions, std::set<int>& layers) {
  for (size_t before = 0; std::exchange(before, layers.size()) < layers.size();) {
    std::map<StateId, int> stored_by;
    for (const Instruction& instruction : instructions) {
      const auto note = [&](Role role, int state) {
        if (role == Role::written_state) stored_by[state] = instruction.layer;
        if (role == Role::read_state && layers.contains(instruction.layer)) {
          layers.insert(stored_by.at(state));
        }
      };
      visit_fields(instruction.operation, note, [](const auto& /*setting*/) {});
    }
  }
}

}  // namespace

ShortModel::ShortModel(const Program& model, const Placement& placement, const Backend& gpu)
    : program(model) {
  std::vector<bool> placed;
  for (const auto& [backend, cut] : placement) {
    if (backend != &gpu) continue;
    placed.resize(cut.begin, false);
    placed.resize(cut.end, true);
  }
  const auto instructions = std::span(model.instructions).first(placed.size());

  std::vector<std::string> kind_of;
  std::set<std::string> kinds_elsewhere;
  std::set<int> layers = {-1};
  for (size_t i = 0; i < instructions.size(); ++i) {
    kind_of.push_back(kind_in_words(model, instructions[i]));
    if ((placed[i] ? kinds : kinds_elsewhere).insert(kind_of[i]).second) {
      layers.insert(instructions[i].layer);
    }
  }
  add_storing_layers(instructions, layers);

  program.instructions.clear();
  std::map<std::string, std::vector<ValueId>> latest_outputs;  // by kind
  std::map<ValueId, ValueId> stand_ins;
  for (size_t i = 0; i < instructions.size(); ++i) {
    const std::vector<ValueId> outputs = operands(instructions[i].operation).outputs;
    if (!layers.contains(instructions[i].layer)) {
      for (size_t slot = 0; slot < outputs.size(); ++slot) {
        stand_ins[outputs[slot]] = latest_outputs.at(kind_of[i])[slot];
      }
      continue;
    }
    latest_outputs[kind_of[i]] = outputs;
    replace_inputs(program.instructions.emplace_back(instructions[i]).operation, stand_ins);
    is_on_gpu.push_back(placed[i]);
    index_in_model.push_back(i);
  }
}

}  // namespace suri
