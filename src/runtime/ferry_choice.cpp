#include "runtime/ferry_choice.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "runtime/budget.h"

namespace suri {
namespace {

/// A longer step would take much of a small card, and keep a new request waiting.
constexpr int kLongestFerryStep = 4096;
/// What a ferry pushes off the GPU slows every reply, so it gets at most one part in this many.
constexpr uint64_t kPartsOfGpu = 4;
constexpr int kContextBesideFerry = 4096;

FerryGpu* gpu_for_ferry(const Devices& devices, const FerryRequest& request,
                        const Deployment& plain) {
  const Deployment::Part& part = plain.parts.front();
  // In pieces, or across hosts, devices are driven from threads of their own.
  if (!request.is_allowed || part.plan.piece_rows > 0 || plain.memory.streamed_bytes > 0 ||
      std::ranges::any_of(devices, &Backend::is_remote) ||
      dynamic_cast<HostBackend*>(devices[kCpuDevice]) == nullptr) {
    return nullptr;
  }
  for (Backend* gpu : gpus_of(devices)) {
    // One that shares the system's memory is seldom enough faster than the CPU.
    if (gpu->uses_system_memory() && request.stated_rows == 0) continue;
    if (uses_device(part.placement, gpu)) return dynamic_cast<FerryGpu*>(gpu);
  }
  return nullptr;
}

/// A step in which the largest of the CPU's products repays its trip one and a half times or more.
/// Zero if there is none.
int step_for_ferry(const Program& program, const Placement& placement, const Backend* cpu,
                   const FerryRequest& request) {
  const FerryPlan all = FerryPlan::of(program, placement, cpu, request, 1 << 24);
  uint64_t largest = 0;
  int rows = 0;
  for (const auto& [instruction, least] : all.least_rows) {
    uint64_t bytes = 0;
    for (const WeightId id : operands(program.instructions[instruction].operation).matrices) {
      bytes += program.weights[id].bytes();
    }
    if (bytes <= largest) continue;
    largest = bytes;
    rows = least;
  }
  const int step = rows == 0 ? 0 : static_cast<int>(std::bit_ceil(3U * rows / 2));
  if (request.stated_rows > 0) return std::min(step, kLongestFerryStep);
  return step <= kLongestFerryStep ? step : 0;
}

/// `room` is that of the ferry's GPU.
bool is_worth_it(const Deployment& before, const Deployment& after, uint64_t room) {
  const FerryPlan& ferry = after.parts.front().plan.ferry;
  const auto has_last_part = [&](const Deployment& deployment) {
    return uses_device(deployment.parts.back().placement, ferry.gpu);
  };
  if (ferry.empty() || !uses_device(after.parts.front().placement, ferry.gpu) ||
      after.memory.streamed_bytes > 0 || (has_last_part(before) && !has_last_part(after)) ||
      after.memory.context < std::min(before.memory.context, kContextBesideFerry)) {
    return false;
  }
  const bool is_free = after.split.layers == before.split.layers &&
                       after.split.cpu_expert_layers == before.split.cpu_expert_layers &&
                       after.memory.context == before.memory.context;
  return is_free ||
         after.memory.workspace_bytes <= before.memory.workspace_bytes + room / kPartsOfGpu;
}

}  // namespace

Deployment plan_with_ferry(const Program& program, const Devices& devices,
                           const PlanRequest& request,
                           const std::function<Deployment(const PlanRequest&)>& plan) {
  Deployment plain = plan(request);
  FerryRequest ferry = request.ferry;
  ferry.gpu = gpu_for_ferry(devices, ferry, plain);
  ferry.step_rows =
      step_for_ferry(program, plain.parts.front().placement, devices[kCpuDevice], ferry);
  if (ferry.step_rows == 0) return plain;

  const auto attempt = [&](const FerryRequest& tried, bool takes_hints) {
    PlanRequest own = request;
    own.ferry = tried;
    if (!takes_hints) own.parallel = own.batch_tokens = 0;
    try {
      return std::optional(plan(own));
    } catch (const PlanRefusal&) {
      return std::optional<Deployment>();
    }
  };
  // A ferry may move layers, so the hints play no part in choosing it.
  const bool has_hints = request.parallel > 0 || request.batch_tokens > 0;
  const std::optional<Deployment> unhinted = has_hints ? attempt({}, false) : std::nullopt;
  const auto index = std::ranges::find(devices, ferry.gpu) - devices.begin();
  const uint64_t room =
      Budget(devices, static_cast<int>(index), request).room(Budget::Margin::none);
  // With one slot, weights still cross while the GPU runs its own layers.
  for (ferry.slots = 2; ferry.slots > 0; --ferry.slots) {
    std::optional<Deployment> ferried = attempt(ferry, false);
    if (!ferried || !is_worth_it(unhinted ? *unhinted : plain, *ferried, room)) continue;
    if (has_hints) ferried = attempt(ferry, true);
    if (ferried) return std::move(*ferried);
  }
  return plain;
}

}  // namespace suri
