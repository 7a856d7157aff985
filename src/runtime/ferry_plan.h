#pragma once

// Which of the CPU's products a GPU takes over, and in which steps. See program/ferry.h.

#include <cstddef>
#include <map>

#include "program/ferry.h"
#include "runtime/placement.h"

namespace suri {

struct FerryRequest {
  bool is_allowed = false;
  /// If positive, every product is ferried from this many rows on, whether or not that pays.
  int stated_rows = 0;

  // The planner tries values for these. With no GPU there is no ferry.
  FerryGpu* gpu = nullptr;
  int slots = 0;
  /// The default size of a step.
  int step_rows = 0;
};

struct FerryPlan {
  /// For those of the instructions on `cpu` that repay a trip in a step of at most `rows`.
  static FerryPlan of(const Program& program, const Placement& placement, const Backend* cpu,
                      const FerryRequest& request, int rows);

  bool empty() const { return least_rows.empty(); }
  FerryLoad load(int rows) const;
  /// For testing this ferry on another program: it takes every instruction, in a step of any size.
  FerryPlan for_all_of(const Program& program) const;

  FerryGpu* gpu = nullptr;
  int slots = 0;
  /// By instruction: it is ferried if it has this many rows or more.
  std::map<size_t, int> least_rows;
};

}  // namespace suri
