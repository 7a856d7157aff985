#pragma once

#include "runtime/ferry_plan.h"
#include "runtime/placement.h"

namespace suri {

/// Compares a GPU with the CPU on each distinct operation, weight type and shape that
/// `placement` gives it, in steps of several sizes, and checks the best logits that it offers.
/// Throws, naming the operation, if they differ. It reads none of the model's weights.
void probe_gpu(const Program& model, const Placement& placement, Backend& gpu, Backend& cpu,
               bool causal);

/// The same for the instructions that a ferry carries, through a ferry like it.
void probe_ferry(const Program& model, const FerryPlan& ferry, Backend& cpu);

}  // namespace suri
