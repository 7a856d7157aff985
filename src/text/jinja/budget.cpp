#include "text/jinja/budget.h"

#include <algorithm>

#include "base/error.h"

namespace suri::jinja {

void fail_steps() { fail("rendering passed the limit of {} steps", budget.step_limit); }

void fail_depth(const char* what, int limit) {
  fail("{} passed the limit of {} levels", what, limit);
}

void grant_steps(uint64_t steps) {
  budget.step_limit = std::min(kMaxSteps, budget.step_limit + steps);
}

void claim_memory(size_t bytes) {
  if (bytes > kMaxMemoryBytes - budget.memory) {
    fail("rendering passed the memory limit of {}", format_bytes(kMaxMemoryBytes));
  }
  spend(2);
  budget.memory += bytes;
}

}  // namespace suri::jinja
