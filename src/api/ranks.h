#pragma once

#include "api/devices.h"
#include "runtime/plan.h"
#include "suri/options.h"

namespace suri {

/// Without a job it is `options`. With one, a host's cores are divided among its ranks, and what
/// cannot be spread over hosts is refused.
LoadOptions options_in_job(LoadOptions options);

/// Has every other rank of the job open its copy of the model, and adds their devices. Throws if
/// one cannot, or if it does not come to the same `program`.
PlanRequest::Ranks join_ranks(const Program& program, const LoadOptions& options,
                              OpenDevices& devices);

}  // namespace suri
