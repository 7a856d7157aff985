// Chooses the split, the context and the share of weights in memory, in that order.

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>
#include <optional>
#include <set>

#include "base/format.h"
#include "program/cache_growth.h"
#include "runtime/budget.h"
#include "runtime/dealing.h"
#include "runtime/deployment.h"
#include "runtime/ferry_choice.h"
#include "runtime/pipeline.h"

namespace suri {
namespace {

/// A context is not reduced below this, and is reduced in such steps.
constexpr int kLeastContext = 256;
/// Unless a context is stated, layers leave a GPU, and weights leave memory, for no more than
/// this.
constexpr int kUsefulContext = 4096;
/// Longer positions are not exact as floats.
constexpr int kMostContext = 1 << 24;
constexpr int kShareSteps = 256;
/// With P pieces in a step, each of N devices works for P turns in P + N - 1. More pieces would
/// make a new request wait longer for the step to end.
constexpr int kPiecesPerDevice = 2;
constexpr int kMostPieces = 8;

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

/// What each end holds of the values that go to and from a cut on another rank: a buffer and a
/// message.
uint64_t bytes_in_transit(const Program& program, const Cut& cut, const Capacity& capacity) {
  return 2 * (bytes_of_values(program, cut.inputs, capacity) +
              bytes_of_values(program, cut.outputs, capacity));
}

/// A split, carried out on each program.
struct Layout {
  Split split;
  std::vector<Placement> placements;
  /// The GPUs that have a part, as indices of devices.
  std::vector<int> gpus;
  bool sees_on_gpu = false;
  /// As in `PlanStyle`.
  int pieces = 1;
};

/// A layout at one size, and what it would take.
struct Trial {
  std::vector<Plan> plans;
  std::vector<Usage> usages;  // by device
};

class Planner {
 public:
  Planner(std::span<const Program* const> programs, const Devices& devices,
          const PlanRequest& request)
      : programs_(programs),
        devices_(devices),
        request_(request),
        layers_(count_layers(*programs.front())),
        has_ranks_(std::ranges::any_of(devices, &Backend::is_remote)),
        has_experts_(!has_ranks_ && count_operations<Experts>(programs.front()->instructions) > 0),
        gpus_(gpus_of(devices).size()) {
    std::iota(gpus_.begin(), gpus_.end(), kCpuDevice + 1);
    for (int device = 0; device < std::ssize(devices); ++device) {
      budgets_.emplace_back(devices, device, request);
      if (device == kCpuDevice || device > std::ssize(gpus_)) cpus_.push_back(device);
    }
  }

  Deployment plan() const {
    const bool chooses_layers = request_.gpu_layers < 0;
    Layout layout = lay_out_all(
        chooses_layers ? best_split(gpus_) : spread(gpus_, request_.gpu_layers, held_experts()));
    std::optional<Trial> trial = resident_trial(layout);
    if (!trial && chooses_layers && with_own_memory(gpus_) != gpus_) {
      // The other GPUs bring no memory, and only the CPU can compute from the file.
      layout = lay_out_all(best_split(with_own_memory(gpus_)));
      trial = resident_trial(layout);
    }
    if (!trial && request_.may_stream && !has_ranks_) trial = streamed_trial(layout);
    if (!trial) refuse(layout);
    move_tables_if_free(layout, *trial);
    if (request_.ferry.gpu == nullptr) pipeline_if_possible(layout, *trial);

    Deployment deployment{
        .split = layout.split, .uses_gpu = !layout.gpus.empty(), .memory = report(layout, *trial)};
    for (size_t i = 0; i < programs_.size(); ++i) {
      Plan& plan = trial->plans[i];
      // If a GPU has taken its pages already, remembering sequences in them costs nothing.
      const auto has_no_cache = [&](int cpu) { return trial->usages[cpu].cache == 0; };
      if (deployment.uses_gpu && std::ranges::all_of(cpus_, has_no_cache) &&
          !can_grow(plan.capacity, 0)) {
        plan.idle_pages = plan.capacity.pages.front();
      }
      deployment.parts.push_back({std::move(layout.placements[i]), plan});
    }
    return deployment;
  }

  bool gpus_hold_all() const {
    const int layers = request_.gpu_layers < 0 ? layers_ + 1 : request_.gpu_layers;
    return !overfull_gpu(measure_split(spread(gpus_, layers, held_experts())), Margin::polite);
  }

 private:
  int held_experts() const {
    return request_.cpu_expert_layers < 0 ? layers_ : std::min(request_.cpu_expert_layers, layers_);
  }
  /// The stated context, or at most `most` of the model's.
  int context_up_to(int most) const {
    return request_.may_shrink ? std::min(request_.context, most) : request_.context;
  }

  std::vector<int> with_own_memory(std::vector<int> gpus) const {
    std::erase_if(gpus, [&](int gpu) { return devices_[gpu]->uses_system_memory(); });
    return gpus;
  }

  Layout lay_out(const Split& split, bool sees_on_gpu = false) const {
    Layout layout{split, {place_split(*programs_.front(), devices_, split)}};
    layout.sees_on_gpu = sees_on_gpu;
    for (const int gpu : gpus_) {
      if (uses_device(layout.placements.front(), devices_[gpu])) layout.gpus.push_back(gpu);
    }
    Split whole;  // on the first GPU that has a part, unless another rank has that
    if (!layout.gpus.empty() && !devices_[layout.gpus.front()]->is_remote()) {
      whole.layers.resize(layout.gpus.front());
      whole.layers.back() = INT_MAX;
    }
    for (size_t i = 1; i < programs_.size(); ++i) {
      const bool stays = !sees_on_gpu && request_.for_pictures(i, programs_.size());
      layout.placements.push_back(place_split(*programs_[i], devices_, stays ? Split() : whole));
    }
    return layout;
  }

  /// Pictures get only the room that the layers leave, since those slow every token.
  Layout lay_out_all(const Split& split) const {
    const PlanRequest::Seeing& seeing = request_.seeing;
    const bool sees_on_gpu = !seeing.program_rows.empty() && seeing.may_use_gpu &&
                             !overfull_gpu(measure_split(split, true), Margin::polite);
    return lay_out(cpus_.size() > 1 ? deal_to_cpus(split, sees_on_gpu) : split, sees_on_gpu);
  }

  /// The layers that the GPUs leave go to the CPUs of all ranks, by their threads and memory.
  Split deal_to_cpus(Split split, bool sees_on_gpu) const {
    const int layers = std::min(layers_, layers_ + 1 - split.gpu_layers());
    const double output = split.gpu_layers() == 0 ? output_cost(*programs_.front()) : 0;
    const auto with = [&](const std::vector<int>& dealt) {
      split.remote_cpu_layers.assign(dealt.begin() + 1, dealt.end());
      return split;
    };
    std::vector<double> threads;
    std::vector<double> rooms;
    for (const int cpu : cpus_) {
      const PlanRequest::Ranks& ranks = request_.ranks;
      threads.push_back(cpu == kCpuDevice ? ranks.threads : ranks.remote.at(devices_[cpu]).threads);
      rooms.push_back(1 + static_cast<double>(budgets_[cpu].room(Margin::none)));
    }
    for (const auto& [context, margin] :
         {std::pair(kUsefulContext, usual_margin()), {kLeastContext, Margin::none}}) {
      const auto find_overfull = [&, context = context, margin = margin](const auto& dealt) {
        return overfull_cpu(measure_split(with(dealt), sees_on_gpu, context), margin);
      };
      if (const auto dealt = deal_layers(layers, threads, output, find_overfull))
        return with(*dealt);
    }
    // It will be refused, with the figures of a fair share.
    return with(
        deal_layers(layers, rooms, output, [](const auto&) { return std::nullopt; }).value());
  }

  Trial measure(const Layout& layout, const PlanRequest& request, int context, bool lean,
                double resident_share = 1) const {
    Trial trial{.usages = std::vector<Usage>(devices_.size())};
    trial.usages[kCpuDevice].weights = request.made_bytes;
    trial.usages[kCpuDevice].workspace = request.seeing.host_bytes + request.disk_buffer_bytes;
    std::map<const Backend*, uint64_t> growing;  // one cut's cache grows at a time
    for (size_t i = 0; i < programs_.size(); ++i) {
      const Program& program = *programs_[i];
      const std::optional<PlanRequest> own = request.for_pictures(i, programs_.size());
      Plan& plan = trial.plans.emplace_back(
          own ? plan_for(program, *own, own->context, {})
              : plan_for(program, request, context, {lean, !layout.gpus.empty(), layout.pieces}));
      if (i == 0) plan.capacity.resident_share = resident_share;
      plan.capacity.shares_workspace = can_share_workspaces(program, layout.placements[i]);
      if (plan.piece_rows > 0) {
        trial.usages[kCpuDevice].workspace +=
            Pipeline::host_bytes(program, layout.placements[i], plan.capacity);
      }
      const Capacity compiled = plan.segment_capacity();
      std::set<std::pair<const Backend*, uint64_t>> workspaces;
      for (const PlacedCut& placed : layout.placements[i]) {
        MemoryNeed need = placed.backend->measure(program, placed.cut, compiled);
        if (plan.capacity.shares_workspace &&
            !workspaces.emplace(placed.backend, need.shareable).second) {
          need.workspace -= need.shareable;
        }
        if (placed.backend->is_remote()) {
          const uint64_t in_transit = bytes_in_transit(program, placed.cut, compiled);
          need.workspace += in_transit;
          trial.usages[kCpuDevice].workspace += in_transit;
        }
        growing[placed.backend] = std::max(
            growing[placed.backend], bytes_for_growing(program, placed.cut, compiled, need.page));
        const uint64_t pages = need.state_bytes(plan.capacity);
        const uint64_t cache =
            request.causal && !own ? pages : 0;  // an encoder's pages are scratch
        Usage& usage = trial.usages[std::find(devices_.begin(), devices_.end(), placed.backend) -
                                    devices_.begin()];
        usage = usage + Usage{need.weights, need.workspace + pages - cache, cache, need.streamed};
      }
    }
    for (const int gpu : gpus_) trial.usages[gpu].workspace += growing[devices_[gpu]];
    if (request.ferry.gpu != nullptr) add_ferry(layout.placements.front(), trial);
    return trial;
  }
  void add_ferry(const Placement& placement, Trial& trial) const {
    const Program& program = *programs_.front();
    const int rows = trial.plans.front().capacity.rows;
    FerryPlan& ferry = trial.plans.front().ferry;
    ferry = FerryPlan::of(program, placement, devices_[kCpuDevice], request_.ferry, rows);
    if (ferry.empty()) return;
    const FerryGpu::Need need = ferry.gpu->measure_ferry(program, ferry.load(rows));
    trial.usages[std::ranges::find(devices_, ferry.gpu) - devices_.begin()].workspace +=
        need.gpu_bytes;
    trial.usages[kCpuDevice].workspace += need.host_bytes;
  }
  Trial measure_lean(const Layout& layout, int context, double resident_share = 1) const {
    return measure(layout, request_, context, true, resident_share);
  }

  const Budget& system() const { return budgets_[kCpuDevice]; }
  /// The first GPU whose budget is exceeded.
  std::optional<int> overfull_gpu(const Trial& trial, Margin margin) const {
    for (const int gpu : gpus_) {
      if (!budgets_[gpu].holds(trial.usages, margin)) return gpu;
    }
    return std::nullopt;
  }
  /// The same for CPUs, as an index of `cpus_`.
  std::optional<size_t> overfull_cpu(const Trial& trial, Margin margin) const {
    for (size_t i = 0; i < cpus_.size(); ++i) {
      if (!budgets_[cpus_[i]].holds(trial.usages, margin)) return i;
    }
    return std::nullopt;
  }
  bool fits(const Trial& trial, Margin margin) const {
    return !overfull_gpu(trial, margin) && !overfull_cpu(trial, margin);
  }

  /// What a split is chosen by. The hints play no part, since moving a layer changes the results.
  Trial measure_split(const Split& split, bool sees_on_gpu = false,
                      int context = kUsefulContext) const {
    PlanRequest plain = request_;
    plain.parallel = plain.batch_tokens = 0;
    return measure(lay_out(split, sees_on_gpu), plain, context_up_to(context), true);
  }

  /// Divides layers among `gpus`. Equally full GPUs leave the most room for a context; but one that
  /// brings no memory gets only what those before it leave.
  Split spread(const std::vector<int>& gpus, int layers, int held) const {
    layers = std::min(layers, layers_ + 1);
    if (!request_.shares.empty()) {
      return divide(gpus, layers, held, [&](int gpu) { return request_.shares.at(devices_[gpu]); });
    }
    const size_t discrete = with_own_memory(gpus).size();
    if (gpus.size() > 1 && (discrete == 0 || discrete == gpus.size())) {
      Split even = divide(gpus, layers, held, [&](int gpu) {
        return 1 + static_cast<double>(budgets_[gpu].room(Margin::polite));
      });
      if (!overfull_gpu(measure_split(even), Margin::polite)) return even;
    }
    return fill_in_turn(gpus, layers, held);
  }

  /// Each of `gpus` gets layers in proportion to its `share_of`, which is positive.
  template <class ShareOf>
  Split divide(const std::vector<int>& gpus, int layers, int held, const ShareOf& share_of) const {
    Split split{std::vector<int>(gpus_.size()), held};
    double all = 0;
    for (const int gpu : gpus) all += share_of(gpu);
    double so_far = 0;
    for (const int gpu : gpus) {
      so_far += share_of(gpu);
      split.layers[gpu - 1] =
          static_cast<int>(std::lround(layers * (so_far / all))) - split.gpu_layers();
    }
    return split;
  }

  /// Each of `gpus` in turn takes as many of the layers as it holds, and the last takes the rest.
  Split fill_in_turn(const std::vector<int>& gpus, int layers, int held) const {
    Split split{std::vector<int>(gpus_.size()), held};
    int left = layers;
    for (const int gpu : gpus) {
      int& share = split.layers[gpu - 1];
      const auto holds = [&](int tried) {
        share = tried;
        return budgets_[gpu].holds(measure_split(split).usages, Margin::polite);
      };
      share = gpu == gpus.back() ? left : largest_that(left, holds);
      left -= share;
    }
    return split;
  }

  /// The most that `gpus` hold. Experts leave them before layers do, as a step reads few experts.
  Split best_split(const std::vector<int>& gpus) const {
    if (gpus.empty()) return {};
    const int whole = layers_ + 1;
    const int movable_experts = has_experts_ ? layers_ - held_experts() : 0;
    const auto split_at = [&](int step) {
      const int held = held_experts() + movable_experts - std::max(0, step - whole);
      return spread(gpus, step, held);
    };
    const auto holds = [&](int step) {
      return !overfull_gpu(measure_split(split_at(step)), Margin::polite);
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
      // Stated layers may reach into a GPU's margin, and then a useful context may too.
      return !overfull_gpu(trial, context <= kUsefulContext ? Margin::none : usual_margin()) &&
             !overfull_cpu(trial, usual_margin());
    };
    return kLeastContext * largest_that(most / kLeastContext, fits_at);
  }

  /// With every weight in memory: as asked, or without the hints, or with a shorter context.
  std::optional<Trial> resident_trial(const Layout& layout) const {
    // A GPU never gives pages back, and the system's memory is too dear for an unasked-for cache.
    const bool shares_memory = with_own_memory(layout.gpus) != layout.gpus;
    const int context = context_up_to(shares_memory ? kDefaultCacheTokens : INT_MAX);
    for (const bool lean : {false, true}) {
      Trial trial = measure(layout, request_, context, lean);
      if (fits(trial, usual_margin())) return trial;
    }
    if (!request_.may_shrink) return std::nullopt;
    Trial trial = measure_lean(
        layout, std::max(longest_context(layout, context), context_up_to(kLeastContext)));
    return fits(trial, Margin::none) ? std::optional(trial) : std::nullopt;
  }

  /// On a GPU, the token table spares each step a copy. It goes there if nothing has to give way.
  void move_tables_if_free(Layout& layout, Trial& trial) const {
    if (layout.gpus.empty() || with_own_memory(layout.gpus) != layout.gpus) return;
    Split split = layout.split;
    split.moves_tables = true;
    Layout moved = lay_out(split, layout.sees_on_gpu);
    if (moved.placements.front().size() >= layout.placements.front().size()) return;
    Trial roomy = measure(moved, request_, context_up_to(INT_MAX), false);
    if (!fits(roomy, Margin::polite)) return;
    layout = std::move(moved);
    trial = std::move(roomy);
  }

  /// Several devices work at once in a `Pipeline`. That takes some of the system's memory and more
  /// pages for windows, for which a long context may give way.
  void pipeline_if_possible(Layout& layout, Trial& trial) const {
    const Placement& placement = layout.placements.front();
    const int at_once = Pipeline::devices_at_once(placement);
    // The host would hold too much of a step that leaves a GPU in each layer, or lends values.
    const bool is_scattered = placement.size() > devices_.size() + 1;
    if (at_once < 2 || is_scattered || !request_.causal || !programs_.front()->lent.empty()) return;
    Layout piped = layout;
    piped.pieces = std::min(kPiecesPerDevice * at_once, kMostPieces);
    std::optional<Trial> longer = resident_trial(piped);
    const int least = std::min(trial.plans.front().capacity.context, kUsefulContext);
    if (!longer || longer->plans.front().capacity.context < least) return;
    layout = std::move(piped);
    trial = std::move(*longer);
  }

  /// Leaves in the file the weights that do not fit, and a quarter of the memory to read them
  /// through. A context that is merely too long is not made room for in this way.
  std::optional<Trial> streamed_trial(const Layout& layout) const {
    const Trial least = measure_lean(layout, std::min(request_.context, kLeastContext));
    if (system().holds(least.usages, Margin::none)) return std::nullopt;
    const auto is_roomy = [&](const Trial& trial) {
      return fits(trial, usual_margin()) &&
             system().charge(trial.usages).total() <= system().room(Margin::none) / 4 * 3;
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
    const std::optional<int> gpu = overfull_gpu(trial, Margin::none);
    if (!gpu) {
      if (advice.empty()) advise("free some memory, or use a smaller model or quantization");
      if (!request_.seeing.program_rows.empty()) advise("do without images (--no-mmproj)");
      if (!request_.may_stream && !has_ranks_ && streamed_trial(layout)) {
        advise("allow reading from the file (no --no-mmap or --mlock)");
      }
      if (has_ranks_) advise("add a rank");
      const int cpu = cpus_[overfull_cpu(trial, Margin::none).value_or(0)];
      const std::string part =
          has_ranks_ ? format("the part for {}", devices_[cpu]->name()) : "the model";
      throw PlanRefusal(format("with a context of {} tokens {} {}; {}", context, part,
                               budgets_[cpu].describe_shortage(trial.usages), advice));
    }
    const auto holds = [&](int layers, int held) {
      return !overfull_gpu(measure_split(spread(gpus_, layers, held)), Margin::none);
    };
    const int asked = layout.split.gpu_layers();
    if (has_experts_ && holds(asked, layers_)) advise("keep the experts on the CPU (--cpu-moe)");
    const int most = largest_that(asked, [&](int layers) { return holds(layers, held_experts()); });
    if (!request_.shares.empty() && gpus_.size() > 1) advise("give it a smaller share (-ts)");
    advise(format("put fewer layers on the GPU (-ngl {}, or -ngl auto)", most));
    throw PlanRefusal(
        format("with a context of {} tokens and -ngl {} the GPU's part of the model {}; {}",
               context, asked, budgets_[*gpu].describe_shortage(trial.usages), advice));
  }

  MemoryPlan report(const Layout& layout, const Trial& trial) const {
    const Plan& plan = trial.plans.front();
    const Usage all = std::accumulate(trial.usages.begin(), trial.usages.end(), Usage());
    MemoryPlan memory{
        .context = plan.capacity.context,
        .cache_tokens = request_.causal ? (plan.capacity.pages.front() - 1) * kPageTokens : 0,
        .parallel = plan.parallel,
        .batch_tokens = plan.batch_tokens,
        .weight_bytes = all.weights,
        .workspace_bytes = all.workspace,
        .cache_bytes = all.cache,
        .streamed_bytes = all.streamed,
        .has_projector = !request_.seeing.program_rows.empty()};
    for (const int cpu : cpus_) memory.free_bytes += budgets_[cpu].offered();
    for (const int gpu : with_own_memory(layout.gpus)) memory.free_bytes += budgets_[gpu].offered();
    const auto add = [&](int index) {
      const Backend* backend = devices_[index];
      const uint64_t bytes = trial.usages[index].total();
      if (bytes == 0) return;
      DevicePlan& device = memory.devices.emplace_back(DevicePlan{
          backend->name(), 0, bytes, budgets_[index].offered(), backend->uses_system_memory()});
      bool computes = false;  // more than looking tokens up
      for (const PlacedCut& placed : layout.placements.front()) {
        if (placed.backend != backend) continue;
        const auto instructions = placed.cut.instructions(*programs_.front());
        device.layers += count_own_layers(*programs_.front(), placed.cut);
        computes |= count_operations<Embed>(instructions) < std::ssize(instructions);
      }
      if (computes) memory.device += (memory.device.empty() ? "" : " + ") + device.name;
    };
    for (const int gpu : gpus_) add(gpu);
    for (const int cpu : cpus_) add(cpu);
    return memory;
  }

  std::span<const Program* const> programs_;
  const Devices& devices_;
  const PlanRequest& request_;
  int layers_;
  bool has_ranks_;
  /// Whether there are experts that could stay on the CPU. Those of other ranks' layers cannot.
  bool has_experts_;
  /// Indices of devices. This rank's CPU is the first.
  std::vector<int> gpus_;
  std::vector<int> cpus_;
  std::vector<Budget> budgets_;  // by the device that brings each
};

}  // namespace

Deployment plan_deployment(std::span<const Program* const> programs, const Devices& devices,
                           const PlanRequest& request) {
  if (request.context > kMostContext) {
    throw PlanRefusal(format("a context of {} tokens is more than the limit of {}", request.context,
                             kMostContext));
  }
  return plan_with_ferry(*programs.front(), devices, request, [&](const PlanRequest& tried) {
    return Planner(programs, devices, tried).plan();
  });
}

bool gpus_hold_all(std::span<const Program* const> programs, const Devices& devices,
                   const PlanRequest& request) {
  // More GPUs would not save such a context from being refused.
  return request.context > kMostContext || Planner(programs, devices, request).gpus_hold_all();
}

}  // namespace suri
