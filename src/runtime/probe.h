#pragma once

#include "runtime/placement.h"

namespace suri {

/// Compares each GPU with the CPU on each distinct operation, weight type and shape that
/// `placement` gives it, in steps of several sizes, and checks the best logits that it offers.
/// Throws, naming the operation, if they differ. It reads none of the model's weights.
void probe_gpus(const Program& model, const Placement& placement, const Devices& devices,
                bool causal);

}  // namespace suri
