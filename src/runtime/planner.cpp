// Chooses the split, the context and the share of weights in memory, in that order.

#include <algorithm>
#include <climits>
#include <optional>
#include <set>

#include "base/format.h"
#include "runtime/budget.h"
#include "runtime/deployment.h"

namespace suri {
namespace {

/// A context is not reduced below this, and is reduced in such steps.
constexpr int kLeastContext = 256;
/// Unless a context is stated, layers leave the GPU, and weights leave memory, for no more than
/// this.
constexpr int kUsefulContext = 4096;
/// Longer positions are not exact as floats.
constexpr int kMostContext = 1 << 24;
constexpr int kShareSteps = 256;

using Margin = Budget::Margin;

/// The largest number from 1 to `most` that `fits`, which the smaller ones do too; or zero.
template <class Fits>
int largest_that(int most, const Fits& fits) {
  int fitting = 0;
  for (int beyond = most + 1; beyond - fitting > 1;) {
    const int middle = fitting + (beyond - fitting) / 2;
    (fits(middle) ? fitting : beyond) = middle;
  }
  return fitting;
}

template <class Wanted>
int count_operations(std::span<const Instruction> instructions) {
  return static_cast<int>(
      std::count_if(instructions.begin(), instructions.end(), [](const Instruction& instruction) {
        return std::holds_alternative<Wanted>(instruction.operation);
      }));
}

/// A split, carried out on each program.
struct Layout {
  Split split;
  std::vector<Placement> placements;
  bool on_gpu = false;
};

/// A layout at one size, and what it would take.
struct Trial {
  std::vector<Plan> plans;
  Usage cpu;
  Usage gpu;
};

class Planner {
 public:
  Planner(std::span<const Program* const> programs, const Devices& devices,
          const PlanRequest& request)
      : programs_(programs),
        devices_(devices),
        request_(request),
        layers_(count_layers(*programs.front())),
        has_experts_(count_operations<Experts>(programs.front()->instructions) > 0),
        gpu_is_shared_(devices.gpu != nullptr && devices.gpu->uses_system_memory()),
        system_(Budget::of_system(*devices.cpu, request.ram_limit)),
        gpu_(devices.gpu != nullptr ? Budget::of_gpu(*devices.gpu, request.vram_limit) : Budget()) {
  }

  Deployment plan() const {
    const bool chooses_layers = request_.gpu_layers < 0;
    Layout layout =
        lay_out(chooses_layers ? best_split() : Split{request_.gpu_layers, held_experts()});
    std::optional<Trial> trial = resident_trial(layout);
    if (!trial && chooses_layers && gpu_is_shared_) {
      // Such a GPU brings no memory, and only the CPU can compute from the file.
      layout = lay_out({});
      trial = resident_trial(layout);
    }
    if (!trial && request_.may_stream) trial = streamed_trial(layout);
    if (!trial) refuse(layout);

    Deployment deployment{.split = layout.split, .memory = report(layout, *trial)};
    for (size_t i = 0; i < programs_.size(); ++i) {
      Plan& plan = trial->plans[i];
      // A GPU has taken its pages already, so remembering sequences in them costs nothing.
      if (layout.on_gpu && trial->cpu.cache == 0) plan.idle_pages = plan.capacity.pages.front();
      deployment.parts.push_back({std::move(layout.placements[i]), plan});
    }
    return deployment;
  }

 private:
  int held_experts() const {
    return request_.cpu_expert_layers < 0 ? layers_ : std::min(request_.cpu_expert_layers, layers_);
  }
  /// The stated context, or at most `most` of the model's.
  int context_up_to(int most) const {
    return request_.may_shrink ? std::min(request_.context, most) : request_.context;
  }

  Layout lay_out(const Split& split) const {
    Layout layout{split};
    for (const Program* program : programs_) {
      const Placement& placement = layout.placements.emplace_back(
          place_split(*program, devices_,
                      layout.placements.empty() ? split : Split{layout.on_gpu ? INT_MAX : 0}));
      for (const PlacedCut& placed : placement) layout.on_gpu |= placed.backend == devices_.gpu;
    }
    return layout;
  }

  Trial measure(const Layout& layout, const PlanRequest& request, int context, bool lean,
                double resident_share = 1) const {
    Trial trial;
    for (size_t i = 0; i < programs_.size(); ++i) {
      const Program& program = *programs_[i];
      Plan& plan =
          trial.plans.emplace_back(plan_for(program, request, context, {lean, layout.on_gpu}));
      if (i == 0) plan.capacity.resident_share = resident_share;
      plan.capacity.shares_workspace = can_share_workspaces(program, layout.placements[i]);
      std::set<std::pair<const Backend*, uint64_t>> workspaces;
      for (const PlacedCut& placed : layout.placements[i]) {
        MemoryNeed need = placed.backend->measure(program, placed.cut, plan.capacity);
        if (plan.capacity.shares_workspace &&
            !workspaces.emplace(placed.backend, need.shareable).second) {
          need.workspace -= need.shareable;
        }
        const uint64_t pages = need.state_bytes(plan.capacity);
        const uint64_t cache = request.causal ? pages : 0;  // an encoder's pages are scratch
        Usage& usage = placed.backend == devices_.gpu ? trial.gpu : trial.cpu;
        usage = usage + Usage{need.weights, need.workspace + pages - cache, cache, need.streamed};
      }
    }
    return trial;
  }
  Trial measure_lean(const Layout& layout, int context, double resident_share = 1) const {
    return measure(layout, request_, context, true, resident_share);
  }

  Usage in_system(const Trial& trial) const {
    return gpu_is_shared_ ? trial.cpu + trial.gpu : trial.cpu;
  }
  bool fits_gpu(const Trial& trial, Margin margin) const {
    return trial.gpu.total() <= gpu_.room(margin);
  }
  bool fits_system(const Trial& trial, Margin margin) const {
    return in_system(trial).total() <= system_.room(margin);
  }
  bool fits(const Trial& trial, Margin margin) const {
    return fits_gpu(trial, margin) && fits_system(trial, margin);
  }

  /// The hints play no part here, since moving a layer changes the results.
  bool gpu_holds(const Split& split, int context, Margin margin) const {
    PlanRequest plain = request_;
    plain.parallel = plain.batch_tokens = 0;
    return fits_gpu(measure(lay_out(split), plain, context, true), margin);
  }

  /// The most that the GPU holds. Experts leave it before layers do, as a step reads few of them.
  Split best_split() const {
    if (devices_.gpu == nullptr) return {};
    const int whole = layers_ + 1;
    const int movable_experts = has_experts_ ? layers_ - held_experts() : 0;
    const auto split_at = [&](int step) {
      return Split{std::min(step, whole),
                   held_experts() + movable_experts - std::max(0, step - whole)};
    };
    const auto holds = [&](int step) {
      return gpu_holds(split_at(step), context_up_to(kUsefulContext), Margin::polite);
    };
    const int steps = whole + movable_experts;
    return split_at(holds(steps) ? steps : largest_that(steps - 1, holds));
  }

  Margin usual_margin() const { return request_.may_shrink ? Margin::polite : Margin::none; }

  /// The longest context up to `most` that fits lean, or zero.
  int longest_context(const Layout& layout, int most) const {
    const auto fits_at = [&](int steps) {
      const int context = steps * kLeastContext;
      const Trial trial = measure_lean(layout, context);
      // Stated layers may reach into the GPU's margin, and then a useful context may too.
      return fits_gpu(trial, context <= kUsefulContext ? Margin::none : usual_margin()) &&
             fits_system(trial, usual_margin());
    };
    return kLeastContext * largest_that(most / kLeastContext, fits_at);
  }

  /// With every weight in memory: as asked, or without the hints, or with a shorter context.
  std::optional<Trial> resident_trial(const Layout& layout) const {
    // A GPU takes its pages at once, and the system's memory is too dear for an unasked-for cache.
    const int context =
        context_up_to(layout.on_gpu && gpu_is_shared_ ? kDefaultCacheTokens : INT_MAX);
    for (const bool lean : {false, true}) {
      Trial trial = measure(layout, request_, context, lean);
      if (fits(trial, usual_margin())) return trial;
    }
    if (!request_.may_shrink) return std::nullopt;
    Trial trial = measure_lean(
        layout, std::max(longest_context(layout, context), context_up_to(kLeastContext)));
    return fits(trial, Margin::none) ? std::optional(trial) : std::nullopt;
  }

  /// Leaves in the file the weights that do not fit, and a quarter of the memory to read them
  /// through. A context that is merely too long is not made room for in this way.
  std::optional<Trial> streamed_trial(const Layout& layout) const {
    const Trial least = measure_lean(layout, std::min(request_.context, kLeastContext));
    if (fits_system(least, Margin::none)) return std::nullopt;
    const auto is_roomy = [&](const Trial& trial) {
      return fits(trial, usual_margin()) &&
             in_system(trial).total() <= system_.room(Margin::none) / 4 * 3;
    };
    int context = context_up_to(kUsefulContext);
    while (context > context_up_to(kLeastContext) && !is_roomy(measure_lean(layout, context, 0))) {
      context = std::max(context / 2, kLeastContext);
    }
    const auto at_share = [&](int steps) {
      return measure_lean(layout, context, static_cast<double>(steps) / kShareSteps);
    };
    Trial trial = at_share(
        largest_that(kShareSteps - 1, [&](int steps) { return is_roomy(at_share(steps)); }));
    return fits(trial, Margin::none) ? std::optional(trial) : std::nullopt;
  }

  [[noreturn]] void refuse(const Layout& layout) const {
    const int context = context_up_to(kLeastContext);
    const Trial trial = measure_lean(layout, context);
    std::string advice;
    const auto advise = [&](const std::string& change) {
      advice += (advice.empty() ? "" : ", or ") + change;
    };
    if (const int longest = longest_context(layout, context); longest > 0) {
      advise(format("use a context of at most {} (-c {})", longest, longest));
    }
    if (fits_gpu(trial, Margin::none)) {
      if (advice.empty()) advise("free some memory, or use a smaller model or quantization");
      if (!request_.may_stream && streamed_trial(layout)) {
        advise("allow reading from the file (no --no-mmap or --mlock)");
      }
      throw PlanRefusal(format("with a context of {} tokens the model {}; {}", context,
                               system_.describe_shortage(in_system(trial)), advice));
    }
    const auto holds = [&](int layers, int held) {
      return gpu_holds({layers, held}, context_up_to(kUsefulContext), Margin::none);
    };
    const int asked = std::min(layout.split.gpu_layers, layers_ + 1);
    if (has_experts_ && holds(asked, layers_)) advise("keep the experts on the CPU (--cpu-moe)");
    const int most = largest_that(asked, [&](int layers) { return holds(layers, held_experts()); });
    advise(format("put fewer layers on the GPU (-ngl {}, or -ngl auto)", most));
    throw PlanRefusal(
        format("with a context of {} tokens and -ngl {} the GPU's part of the model {}; {}",
               context, asked, gpu_.describe_shortage(trial.gpu), advice));
  }

  MemoryPlan report(const Layout& layout, const Trial& trial) const {
    const Plan& plan = trial.plans.front();
    const Usage all = trial.cpu + trial.gpu;
    MemoryPlan memory{
        .context = plan.capacity.context,
        .cache_tokens = request_.causal ? (plan.capacity.pages.front() - 1) * kPageTokens : 0,
        .parallel = plan.parallel,
        .batch_tokens = plan.batch_tokens,
        .weight_bytes = all.weights,
        .workspace_bytes = all.workspace,
        .cache_bytes = all.cache,
        .free_bytes = system_.offered() + (layout.on_gpu && !gpu_is_shared_ ? gpu_.offered() : 0),
        .streamed_bytes = all.streamed};
    const auto add = [&](const Backend* backend, const Usage& usage, const Budget& budget) {
      if (usage.total() == 0) return;
      DevicePlan& device = memory.devices.emplace_back(DevicePlan{
          backend->name(), 0, usage.total(), budget.offered(), backend->uses_system_memory()});
      bool computes = false;  // more than looking tokens up
      for (const PlacedCut& placed : layout.placements.front()) {
        if (placed.backend != backend) continue;
        const auto instructions = placed.cut.instructions(*programs_.front());
        device.layers += count_operations<Attention>(instructions);
        computes |= count_operations<Embed>(instructions) < std::ssize(instructions);
      }
      if (computes) memory.device += (memory.device.empty() ? "" : " + ") + device.name;
    };
    add(devices_.gpu, trial.gpu, gpu_);
    add(devices_.cpu, trial.cpu, system_);
    return memory;
  }

  std::span<const Program* const> programs_;
  Devices devices_;
  const PlanRequest& request_;
  int layers_;
  bool has_experts_;
  /// The GPU's bytes count against the system's memory too.
  bool gpu_is_shared_;
  Budget system_;
  Budget gpu_;
};

}  // namespace

Deployment plan_deployment(std::span<const Program* const> programs, const Devices& devices,
                           const PlanRequest& request) {
  if (request.context > kMostContext) {
    throw PlanRefusal(format("a context of {} tokens is more than the limit of {}", request.context,
                             kMostContext));
  }
  return Planner(programs, devices, request).plan();
}

}  // namespace suri
