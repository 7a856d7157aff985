#pragma once

#include <span>
#include <vector>

#include "runtime/ferry_plan.h"
#include "runtime/placement.h"
#include "suri/options.h"

namespace suri {

/// Runs `tokens` through the reference and through the device on which each instruction is placed,
/// and compares every instruction's outputs.
///
/// Each instruction gets the reference's inputs, so an error shows where it is made and nowhere
/// else, and only its own weights are loaded. If `causal`, the last token is a step of its own, as
/// in decoding. Values that are fed get made-up numbers, and some rows count as a picture's.
///
/// What `ferry` carries runs both ways. If it does worse on the GPU, its name ends in " (ferried)".
std::vector<OperationCheck> check_device(const Program& program, std::span<const Token> tokens,
                                         bool causal, const Placement& placement,
                                         Backend& reference, const Progress& progress,
                                         const FerryPlan& ferry = {});

}  // namespace suri
