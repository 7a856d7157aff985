#pragma once

#include <functional>

#include "runtime/deployment.h"

namespace suri {

/// Gives `plan(request)` or, if a ferry is worth the memory that it and its longer steps take from
/// the GPU, the plan with one. `program` is the first of those that are planned.
Deployment plan_with_ferry(const Program& program, const Devices& devices,
                           const PlanRequest& request,
                           const std::function<Deployment(const PlanRequest&)>& plan);

}  // namespace suri
