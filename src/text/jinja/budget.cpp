#include "text/jinja/budget.h"

#include <algorithm>

#include "base/error.h"
#include "suri/cancel.h"

namespace suri::jinja {

void review_steps() {
  constexpr uint64_t kStepsBetweenReviews = 1 << 16;
  if (budget.steps > budget.step_limit) {
    fail("rendering passed the limit of {} steps", budget.step_limit);
  }
  CancelScope::check();
  budget.next_review = std::min(budget.step_limit, budget.steps + kStepsBetweenReviews);
}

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
