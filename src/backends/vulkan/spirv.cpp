#include "backends/vulkan/spirv.h"

#include <algorithm>
#include <cassert>
#include <cctype>
#include <set>
#include <string>

namespace suri::vulkan {

Spirv::Spirv(std::span<const uint32_t> words) {
  constexpr size_t kHeaderWords = 5;
  header.assign(words.begin(), words.begin() + kHeaderWords);
  for (words = words.subspan(kHeaderWords); !words.empty(); words = words.subspan(words[0] >> 16)) {
    instructions.push_back(
        {words[0] & 0xFFFF, {words.begin() + 1, words.begin() + (words[0] >> 16)}});
  }
}

std::vector<uint32_t> Spirv::words() const {
  std::vector<uint32_t> all = header;
  for (const auto& [opcode, operands] : instructions) {
    all.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | opcode);
    all.insert(all.end(), operands.begin(), operands.end());
  }
  return all;
}

Spirv::Constant Spirv::constant(std::string_view setting) const {
  constexpr uint32_t kSpecId = 1;
  std::string name = "k";
  for (size_t i = 0; i < setting.size(); ++i) {
    const bool starts_word = i == 0 || setting[i - 1] == '_';
    if (setting[i] != '_')
      name += starts_word ? static_cast<char>(std::toupper(setting[i])) : setting[i];
  }
  uint32_t id = 0;  // names come before decorations
  for (const auto& [opcode, operands] : instructions) {
    if (opcode == op_name && reinterpret_cast<const char*>(&operands[1]) == name) id = operands[0];
    if (opcode == op_decorate && operands[0] == id && operands[1] == kSpecId)
      return {id, operands[2]};
  }
  assert(false);
  return {};
}

void keep_fused_products_whole(Spirv& code) {
  constexpr uint32_t kNoContraction = 42;
  constexpr uint32_t kFma = 50;  // in GLSL.std.450, the only set that the shaders import
  std::set<uint32_t> marked;
  std::vector<Spirv::Instruction> marks;
  for (const auto& [opcode, operands] : code.instructions) {
    if (opcode == Spirv::op_decorate && operands[1] == kNoContraction) marked.insert(operands[0]);
    if (opcode == Spirv::op_ext_inst && operands[3] == kFma && !marked.contains(operands[1])) {
      marks.push_back({Spirv::op_decorate, {operands[1], kNoContraction}});
    }
  }
  const auto decorations =
      std::find_if(code.instructions.begin(), code.instructions.end(),
                   [](const Spirv::Instruction& old) { return old.opcode == Spirv::op_decorate; });
  code.instructions.insert(decorations, marks.begin(), marks.end());
}

}  // namespace suri::vulkan
