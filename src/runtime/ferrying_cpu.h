#pragma once

#include <memory>

#include "runtime/ferry_plan.h"

namespace suri {

/// The CPU, but in a step with enough rows the plan's GPU computes the plan's instructions. States
/// and all other instructions stay with the CPU.
///
/// `cpu` is a `HostBackend`, and `plan` is not empty. Compile the cuts of just one program, in
/// order and with one capacity. In each step, run them all in that order.
std::unique_ptr<Backend> make_ferrying_cpu(Backend& cpu, FerryPlan plan);

}  // namespace suri
