#include "runtime/deployment.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "runtime/probe.h"
#include "suri/cancel.h"

namespace suri {
namespace {

void explain_split(const Deployment& deployment, const Program& program, const Backend& gpu,
                   const PlanRequest& request) {
  std::set<std::string> lacking;
  bool has_experts = false;
  for (const Instruction& instruction : program.instructions) {
    has_experts |= std::holds_alternative<Experts>(instruction.operation);
    if (!gpu.supports(program, instruction.operation) && lacking.insert(instruction.name).second) {
      inform("{} cannot run this model's {} ({}), so the CPU does", gpu.name(), instruction.name,
             kind_name(instruction.operation));
    }
  }
  if (request.gpu_layers >= 0) return;
  if (!deployment.uses(&gpu)) {
    return warn("no part of the model fits on {}, so it runs on the CPU", gpu.name());
  }
  const Split& split = deployment.split;
  const int layers = count_layers(program);
  if (split.gpu_layers <= layers) {
    inform("the GPU has room for {} of {} layers (-ngl {}); the others run on the CPU",
           split.gpu_layers - 1, layers, split.gpu_layers);
  }
  if (has_experts && request.cpu_expert_layers >= 0 &&
      split.cpu_expert_layers > request.cpu_expert_layers) {
    inform("the experts of {} of {} layers stay on the CPU (--n-cpu-moe {}), to fit in memory",
           split.cpu_expert_layers, layers, split.cpu_expert_layers);
  }
}

void explain_sizes(const MemoryPlan& memory, const PlanRequest& request) {
  if (memory.context < request.context) {
    inform("the context is reduced from {} to {} tokens, to fit in memory", request.context,
           memory.context);
  }
  if (memory.streamed_bytes > 0) {
    warn(
        "the model does not fit in memory, so {} of its weights are read from the file at every "
        "step, which is slow; a smaller model or quantization would be much faster",
        format_bytes(memory.streamed_bytes));
  }
}

void warn_of_fallback(const Error& error) { warn("{}; using the CPU instead", error.what()); }

void compile_parts(Deployment& deployment, std::span<const Program* const> programs,
                   const LoadRequest& load) {
  for (size_t i = 0; i < programs.size(); ++i) {
    Deployment::Part& part = deployment.parts[i];
    part.runner = std::make_unique<Runner>(*programs[i], part.placement, part.plan.capacity,
                                           load.progress, i == 0 ? load.profiler : nullptr);
  }
}

/// What a progress function throws, to stop a load, is no fault of the GPU's.
Progress watching(const Progress& progress, bool& interrupted) {
  if (!progress) return {};
  return [&](std::string_view task, uint64_t done, uint64_t total) {
    interrupted = true;
    progress(task, done, total);
    interrupted = false;
  };
}

}  // namespace

bool Deployment::uses(const Backend* backend) const {
  const Placement& placement = parts.front().placement;
  return std::any_of(placement.begin(), placement.end(),
                     [&](const PlacedCut& placed) { return placed.backend == backend; });
}

Deployment plan_with_fallback(std::span<const Program* const> programs, Devices& devices,
                              const PlanRequest& request, bool may_leave_gpu) {
  try {
    return plan_deployment(programs, devices, request);
  } catch (const PlanRefusal&) {
    throw;
  } catch (const Error& error) {
    CancelScope::check();
    if (!may_leave_gpu || devices.gpu == nullptr) throw;
    warn_of_fallback(error);
  }
  devices.gpu = nullptr;
  return plan_deployment(programs, devices, request);
}

Deployment load_deployment(std::span<const Program* const> programs, Devices devices,
                           const PlanRequest& request, const LoadRequest& load) {
  Deployment deployment = plan_with_fallback(programs, devices, request, load.may_leave_gpu);
  if (devices.gpu != nullptr) explain_split(deployment, *programs.front(), *devices.gpu, request);
  explain_sizes(deployment.memory, request);
  if (!deployment.uses(devices.gpu)) {
    compile_parts(deployment, programs, load);
    return deployment;
  }
  bool interrupted = false;
  try {
    for (size_t i = 0; i < programs.size(); ++i) {
      probe_gpu(*programs[i], deployment.parts[i].placement, devices, request.causal);
    }
    compile_parts(deployment, programs,
                  {.progress = watching(load.progress, interrupted), .profiler = load.profiler});
    return deployment;
  } catch (const Error& error) {
    CancelScope::check();
    if (!load.may_leave_gpu || interrupted) throw;
    warn_of_fallback(error);
  }
  deployment.parts.clear();
  return load_deployment(programs, {devices.cpu}, request, load);
}

}  // namespace suri
