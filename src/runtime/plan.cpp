#include "runtime/plan.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace suri {
namespace {

constexpr int kDefaultParallel = 32;
constexpr int kMostParallel = 1024;
constexpr int kDefaultBatchTokens = 256;
constexpr int kMostBatchTokens = 2048;
/// Without a stated context, a model with a short one still gets room for many conversations.
constexpr int kDefaultCacheTokens = 16384;
/// Windowed layers get room for this many long conversations.
constexpr int kWindowedConversations = 4;
/// A context is not reduced below this.
constexpr int kLeastContext = 256;
/// Longer positions are not exact as floats.
constexpr int kMostContext = 1 << 24;
constexpr int kMostCacheTokens = 1 << 30;
/// For the tokenizer, requests and stacks.
constexpr uint64_t kReserveBytes = uint64_t{128} << 20;

int hint_or(int hint, int fallback, int most) { return hint > 0 ? std::min(hint, most) : fallback; }

class Planner {
 public:
  Planner(const Program& program, const Placement& placement, const PlanRequest& request)
      : program_(program), placement_(placement), request_(request) {
    for (const PlacedCut& placed : placement) free_[placed.backend] = placed.backend->free_bytes();
  }

  /// A `lean` plan ignores the hints, and has room for just one sequence of the whole context.
  Plan plan_for(int context, bool lean) const {
    Plan plan;
    plan.parallel =
        hint_or(request_.parallel, kDefaultParallel, lean ? kDefaultParallel : kMostParallel);
    plan.batch_tokens = hint_or(request_.batch_tokens, kDefaultBatchTokens,
                                lean ? kDefaultBatchTokens : kMostBatchTokens);
    Capacity& capacity = plan.capacity;
    capacity.context = context;
    if (!request_.causal) {
      // Short inputs are packed into a step, and each starts a page of its own.
      plan.batch_tokens = std::max(plan.batch_tokens, kDefaultBatchTokens);
      plan.parallel = plan.batch_tokens / 4;
      capacity.rows = std::max(context, plan.batch_tokens);
      capacity.scored_rows = plan.parallel;
      capacity.pages.full =
          std::max(pages_for(context), pages_for(plan.batch_tokens) + plan.parallel) + 1;
      return plan;
    }
    capacity.rows = std::max(plan.batch_tokens, plan.parallel);
    capacity.scored_rows = std::min(capacity.rows, std::max(plan.parallel, kDefaultParallel));
    const int cache_tokens =
        lean ? 0
             : hint_or(request_.cache_tokens, request_.may_shrink ? kDefaultCacheTokens : 0,
                       kMostCacheTokens);
    // The spare page lets a full cache copy the page in which a new prompt departs from an old one.
    capacity.pages.full = pages_for(std::max(context, cache_tokens)) + 1;
    // A stated size is meant to be used; a model's own context may be far more than anyone needs.
    plan.idle_pages = request_.may_shrink ? pages_for(std::max(cache_tokens, kDefaultCacheTokens))
                                          : capacity.pages.full;
    if (program_.window > 0) {
      const int running = pages_for(program_.window + capacity.rows) + 2;
      const int kept = pages_for(program_.window + kEditableTokens) + 1;
      const int wanted = std::max(kWindowedConversations * (running + kept),
                                  request_.cache_tokens > 0 ? plan.parallel * running : 0);
      capacity.pages.window = std::min(capacity.pages.full, lean ? running + kept : wanted);
    }
    return plan;
  }

  /// Fills in the plan's bytes, and returns a device that they overfill, if any. A context that
  /// suri chooses leaves a tenth of the free memory to other programs, unless it is
  /// `the_last_resort`.
  const Backend* measure(Plan& plan, bool the_last_resort = false) const {
    std::map<const Backend*, uint64_t> needed;
    for (const PlacedCut& placed : placement_) {
      const MemoryNeed need = placed.backend->measure(program_, placed.cut, plan.capacity);
      const uint64_t pages =
          need.page.full * plan.capacity.pages.full + need.page.window * plan.capacity.pages.window;
      plan.weight_bytes += need.weights;
      plan.workspace_bytes += need.workspace;
      (request_.causal ? plan.cache_bytes : plan.workspace_bytes) += pages;
      needed[placed.backend] += need.weights + need.workspace + pages;
    }
    const Backend* overfilled = nullptr;
    for (const auto& [backend, bytes] : needed) {
      const uint64_t free = free_.at(backend);
      const uint64_t headroom = request_.may_shrink && !the_last_resort ? free / 10 : 0;
      plan.free_bytes += free;
      if (bytes + kReserveBytes + headroom > free) overfilled = backend;
    }
    return overfilled;
  }

  /// The longest context up to `most`, in steps of `kLeastContext`, that fits lean; or zero.
  int longest_context(int most) const {
    int fitting = 0;
    for (int beyond = most / kLeastContext + 1; beyond - fitting > 1;) {
      const int middle = fitting + (beyond - fitting) / 2;
      Plan plan = plan_for(middle * kLeastContext, true);
      (measure(plan) == nullptr ? fitting : beyond) = middle;
    }
    return fitting * kLeastContext;
  }

 private:
  const Program& program_;
  const Placement& placement_;
  const PlanRequest& request_;
  std::map<const Backend*, uint64_t> free_;
};

}  // namespace

Plan make_plan(const Program& program, const Placement& placement, const PlanRequest& request) {
  if (request.context > kMostContext) {
    fail("a context of {} tokens is more than the limit of {}", request.context, kMostContext);
  }
  const Planner planner(program, placement, request);
  for (const bool lean : {false, true}) {
    Plan plan = planner.plan_for(request.context, lean);
    if (planner.measure(plan) == nullptr) return plan;
  }

  const int longest = planner.longest_context(request.context);
  const int context = request.may_shrink
                          ? std::max(longest, std::min(request.context, kLeastContext))
                          : request.context;
  Plan plan = planner.plan_for(context, true);
  const Backend* overfilled = planner.measure(plan, true);
  if (overfilled == nullptr) return plan;
  const std::string advice = longest > 0
                                 ? format("use a context of at most {} (-c {})", longest, longest)
                                 : "free some memory, or use a smaller model or quantization";
  fail(
      "with a context of {} tokens the model needs {} (weights {}, KV cache {}, workspace {}), "
      "but {} has {} free; {}",
      context,
      format_bytes(plan.weight_bytes + plan.cache_bytes + plan.workspace_bytes + kReserveBytes),
      format_bytes(plan.weight_bytes), format_bytes(plan.cache_bytes),
      format_bytes(plan.workspace_bytes + kReserveBytes), overfilled->name(),
      format_bytes(plan.free_bytes), advice);
}

}  // namespace suri
