#pragma once

#include "runtime/ferry_plan.h"
#include "runtime/findings.h"
#include "runtime/placement.h"

namespace suri {

/// Everything that a GPU must pass before it is trusted with its part of `placement`: the probe,
/// and then the comparison with the CPU on the model's own weights, unless `findings` has that
/// verdict already. Throws, starting with the GPU's name, if one fails.
///
/// Devices that are remote, or are no GPUs, are passed over. `placement` need not have the cuts of
/// other hosts. This host's CPU stands in for all that comes before a GPU's part, and so reads the
/// first layer of each kind from the file.
void vet_gpus(const Program& model, const Placement& placement, const Devices& devices, bool causal,
              const Findings& findings);

/// The same two tests for the instructions that a ferry carries, which `placement` gives to `cpu`.
void vet_ferry(const Program& model, const Placement& placement, const FerryPlan& ferry,
               Backend& cpu, bool causal, const Findings& findings);

}  // namespace suri
