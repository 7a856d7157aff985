#include "backends/vulkan/spirv.h"

#include <algorithm>
#include <set>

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
