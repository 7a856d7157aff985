#include "program/cut.h"

#include <algorithm>
#include <map>
#include <set>

#include "program/fields.h"

namespace suri {
namespace {

/// For each value, the instruction during which it is last read.
std::vector<size_t> last_uses(const Program& program, const Cut& cut,
                              const std::set<size_t>& fused) {
  std::vector<size_t> last_use(program.values.size(), 0);
  for (size_t i = cut.begin; i < cut.end; ++i) {
    for (const ValueId value : operands(program.instructions[i].operation).inputs) {
      last_use[value] = i + fused.count(i);
    }
  }
  for (const ValueId value : cut.outputs) last_use[value] = cut.end;
  return last_use;
}

}  // namespace

Cut Cut::of(const Program& program, size_t begin, size_t end) {
  Cut cut{.begin = begin, .end = end};
  std::set<ValueId> known;
  std::set<ValueId> made;
  for (const Instruction& instruction : cut.instructions(program)) {
    const Operands used = operands(instruction.operation);
    for (const ValueId value : used.inputs) {
      if (known.insert(value).second) cut.inputs.push_back(value);
    }
    known.insert(used.outputs.begin(), used.outputs.end());
    made.insert(used.outputs.begin(), used.outputs.end());
  }
  const auto export_value = [&](ValueId value) {
    if (made.erase(value) > 0) cut.outputs.push_back(value);
  };
  for (size_t later = end; later < program.instructions.size(); ++later) {
    for (const ValueId value : operands(program.instructions[later].operation).inputs) {
      export_value(value);
    }
  }
  if (program.hidden) export_value(*program.hidden);
  if (program.logits) export_value(*program.logits);
  for (const ValueId value : program.lent) export_value(value);
  return cut;
}

std::vector<size_t> cut_points(const Program& program) {
  std::vector<size_t> points;
  std::vector<size_t> written_at(program.states.size());
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    points.push_back(i);
    const auto note = [&](Role role, int index) {
      if (role == Role::written_state) written_at[index] = i;
      while (role == Role::read_state && points.back() > written_at[index]) points.pop_back();
    };
    visit_fields(program.instructions[i].operation, note, [](const auto& /*setting*/) {});
  }
  points.push_back(program.instructions.size());
  return points;
}

std::set<size_t> feeding_only_next(const Program& program, const Cut& cut) {
  const std::vector<size_t> last_use = last_uses(program, cut, {});
  std::set<size_t> feeding;
  for (size_t i = cut.begin; i + 1 < cut.end; ++i) {
    const std::vector<ValueId> made = operands(program.instructions[i].operation).outputs;
    if (made.size() == 1 && last_use[made.front()] == i + 1) feeding.insert(i);
  }
  return feeding;
}

bool takes_kept_batch(const Program& program, const Operation& operation) {
  return (std::holds_alternative<Rotate>(operation) ||
          std::holds_alternative<Attention>(operation)) &&
         row_set_of(program, operation) == RowSet::kept;
}

int matrices_for_row(const Program& program, const Operation& operation, const Weight& weight) {
  const auto* mixture = std::get_if<Experts>(&operation);
  return mixture != nullptr ? program.values[mixture->experts].width : weight.count;
}

bool follows_spans(std::span<const Instruction> instructions) {
  return std::ranges::any_of(instructions, [](const Instruction& instruction) {
    const auto* attention = std::get_if<Attention>(&instruction.operation);
    return attention != nullptr && attention->spans != Attention::Spans::ignored;
  });
}

ValueLayout ValueLayout::of(const Program& program, const Cut& cut,
                            const std::function<uint64_t(const Value&)>& bytes_of,
                            const std::set<size_t>& fused) {
  const std::vector<size_t> last_use = last_uses(program, cut, fused);
  ValueLayout layout{.offsets = std::vector<uint64_t>(program.values.size())};
  std::map<uint64_t, ValueId> live;  // by offset
  const auto place = [&](ValueId value) {
    const uint64_t size = bytes_of(program.values[value]);
    uint64_t offset = 0;
    for (const auto& [start, other] : live) {
      if (offset + size <= start) break;
      offset = start + bytes_of(program.values[other]);
    }
    live.emplace(offset, value);
    layout.offsets[value] = offset;
    layout.bytes = std::max(layout.bytes, offset + size);
  };
  for (const ValueId value : cut.inputs) place(value);
  for (size_t i = cut.begin; i < cut.end; ++i) {
    for (const ValueId value : operands(program.instructions[i].operation).outputs) place(value);
    std::erase_if(live, [&](const auto& entry) { return last_use[entry.second] <= i; });
  }
  return layout;
}

}  // namespace suri
