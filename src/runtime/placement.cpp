#include "runtime/placement.h"

#include "base/error.h"

namespace suri {

Placement place_whole(const Program& program, Backend& backend) {
  for (const Instruction& instruction : program.instructions) {
    if (!backend.supports(program, instruction.operation)) {
      fail("{} cannot run this model's {} ({})", backend.name(), instruction.name,
           kind_name(instruction.operation));
    }
  }
  return {{&backend, Cut::of(program, 0, program.instructions.size())}};
}

}  // namespace suri
