#include "runtime/deployment.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "runtime/ferrying_cpu.h"
#include "runtime/vetting.h"
#include "suri/cancel.h"

namespace suri {
namespace {

void explain_lacks(const Program& program, const Backend& gpu) {
  std::set<std::string> lacking;
  for (const Instruction& instruction : program.instructions) {
    // Tables are usually on the CPU anyway.
    if (std::holds_alternative<Embed>(instruction.operation)) continue;
    if (!gpu.supports(program, instruction.operation) && lacking.insert(instruction.name).second) {
      inform("{} cannot run this model's {} ({}), so the CPU does", gpu.name(), instruction.name,
             kind_name(instruction.operation));
    }
  }
}

void explain_split(const Deployment& deployment, const Program& program, const Devices& devices,
                   const PlanRequest& request) {
  if (request.gpu_layers >= 0 || gpus_of(devices).empty()) return;
  if (!deployment.uses_gpu) {
    return warn("no part of the model fits on {}, so it runs on the CPU", gpu_names(devices));
  }
  const auto has_last_part = [&](const Backend* gpu) {
    return uses_device(deployment.parts.back().placement, gpu);
  };
  if (!request.seeing.program_rows.empty() && request.seeing.may_use_gpu &&
      std::ranges::none_of(gpus_of(devices), has_last_part)) {
    inform("the GPU has no room for the projector, so the CPU reads images");
  }
  const Split& split = deployment.split;
  const int layers = count_layers(program);
  if (split.gpu_layers() <= layers) {
    inform("{} room for {} of {} layers (-ngl {}); the others run on the CPU",
           gpus_of(devices).size() > 1 ? "the GPUs have" : "the GPU has", split.gpu_layers() - 1,
           layers, split.gpu_layers());
  }
  const bool has_experts = count_operations<Experts>(program.instructions) > 0;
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
        "step, which is slow; a smaller model or quantization would be much faster{}",
        format_bytes(memory.streamed_bytes),
        request.seeing.program_rows.empty() ? ""
                                            : "; doing without images (--no-mmproj) frees memory");
  }
}

/// Gives the placement that the part's runner needs, which differs if it has a ferry.
Placement start_ferry(Backend& cpu, Deployment::Part& part) {
  const FerryPlan& ferry = part.plan.ferry;
  Placement placement = part.placement;
  if (ferry.empty()) return placement;
  int fewest = part.plan.capacity.rows;
  for (const auto& [instruction, rows] : ferry.least_rows) fewest = std::min(fewest, rows);
  inform(
      "in steps of {} tokens or more, the CPU's weights are ferried through {} (--no-op-offload "
      "turns this off)",
      fewest, ferry.gpu->name());
  part.ferrying_cpu = make_ferrying_cpu(cpu, ferry);
  for (PlacedCut& placed : placement) {
    if (placed.backend == &cpu) placed.backend = part.ferrying_cpu.get();
  }
  return placement;
}

/// The GPU that an error names, or else the least preferred.
Backend* gpu_to_blame(const Devices& devices, std::string_view error) {
  for (Backend* gpu : gpus_of(devices)) {
    if (error.starts_with(gpu->name())) return gpu;
  }
  return gpus_of(devices).back();
}

/// Gives `attempt(devices)`. If that fails while `may_leave_gpu` is true, and not by a refusal,
/// it warns and tries again with one GPU fewer.
template <class Attempt>
Deployment with_fallback(Devices devices, const bool& may_leave_gpu, const Attempt& attempt) {
  while (true) {
    try {
      return attempt(devices);
    } catch (const PlanRefusal&) {
      throw;
    } catch (const Error& error) {
      CancelScope::check();
      if (!may_leave_gpu || gpus_of(devices).empty()) throw;
      const Backend* blamed = gpu_to_blame(devices, error.what());
      std::erase(devices, blamed);
      if (gpus_of(devices).empty()) {
        warn("{}; using the CPU instead", error.what());
      } else {
        warn("{}; trying without {}", error.what(), blamed->name());
      }
    }
  }
}

}  // namespace

Deployment plan_with_fallback(std::span<const Program* const> programs, const Devices& devices,
                              const PlanRequest& request, bool may_leave_gpu) {
  return with_fallback(devices, may_leave_gpu, [&](const Devices& tried) {
    return plan_deployment(programs, tried, request);
  });
}

Deployment load_deployment(std::span<const Program* const> programs, const Devices& devices,
                           const PlanRequest& request, const LoadRequest& load) {
  bool may_leave_gpu = load.may_leave_gpu;
  // What a progress function throws, to stop a load, is no fault of a GPU's.
  const Progress watched = [&](std::string_view task, uint64_t done, uint64_t total) {
    const bool before = std::exchange(may_leave_gpu, false);
    if (load.progress) load.progress(task, done, total);
    may_leave_gpu = before;
  };
  return with_fallback(devices, may_leave_gpu, [&](const Devices& tried) {
    Deployment deployment = plan_deployment(programs, tried, request);
    may_leave_gpu &= deployment.uses_gpu;
    for (const Backend* gpu : gpus_of(tried)) explain_lacks(*programs.front(), *gpu);
    explain_split(deployment, *programs.front(), tried, request);
    explain_sizes(deployment.memory, request);
    for (size_t i = 0; i < programs.size(); ++i) {
      const Deployment::Part& part = deployment.parts[i];
      const bool causal = request.for_pictures(i, programs.size()).value_or(request).causal;
      vet_gpus(*programs[i], part.placement, tried, causal, load.findings);
      vet_ferry(*programs[i], part.placement, part.plan.ferry, *tried[kCpuDevice], causal,
                load.findings);
    }
    for (size_t i = 0; i < programs.size(); ++i) {
      Deployment::Part& part = deployment.parts[i];
      const bool is_profiled = i == 0 || request.for_pictures(i, programs.size());
      const Placement placement = start_ferry(*tried[kCpuDevice], part);
      part.runner =
          std::make_unique<Runner>(*programs[i], placement, part.plan.segment_capacity(), watched,
                                   is_profiled ? load.profiler : nullptr, part.plan.piece_rows > 0);
    }
    return deployment;
  });
}

}  // namespace suri
