#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/findings.h"
#include "runtime/placement.h"
#include "runtime/plan.h"
#include "runtime/runner.h"
#include "suri/error.h"
#include "suri/options.h"

namespace suri {

/// A model's program, then any of a draft model and those for pictures, placed and sized to fit
/// together.
struct Deployment {
  struct Part {
    Placement placement;
    Plan plan;
    /// Stands in for the CPU in the runner, if the plan has a ferry.
    std::unique_ptr<Backend> ferrying_cpu;
    /// Null until it is loaded.
    std::unique_ptr<Runner> runner;
  };

  /// One for each program.
  std::vector<Part> parts;
  /// Of the first program. The others are whole on the first GPU that has a part of it, or on the
  /// CPU.
  Split split;
  bool uses_gpu = false;
  /// Complete but for `threads`.
  MemoryPlan memory;
};

/// What was asked for cannot be done, though no device has failed.
class PlanRefusal : public Error {
 public:
  using Error::Error;
};

/// Takes no memory. If nothing fits, throws `PlanRefusal` with the bytes needed, the bytes free and
/// what to change.
Deployment plan_deployment(std::span<const Program* const> programs, const Devices& devices,
                           const PlanRequest& request);

/// The same; but given `may_leave_gpu`, the other devices take over if a GPU fails, with a warning.
Deployment plan_with_fallback(std::span<const Program* const> programs, const Devices& devices,
                              const PlanRequest& request, bool may_leave_gpu);

/// Whether the GPUs have room for all that `request` would put on them if it could, beside a useful
/// context.
bool gpus_hold_all(std::span<const Program* const> programs, const Devices& devices,
                   const PlanRequest& request);

struct LoadRequest {
  /// Nobody asked for these GPUs, so the other devices take over if one fails.
  bool may_leave_gpu = false;
  Progress progress;
  /// For all but a draft model; may be null.
  Profiler* profiler = nullptr;
  /// For `vet_gpus`.
  Findings findings;
};

/// Plans, vets the GPUs, compiles, and logs what had to give way.
Deployment load_deployment(std::span<const Program* const> programs, const Devices& devices,
                           const PlanRequest& request, const LoadRequest& load);

}  // namespace suri
