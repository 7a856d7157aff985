#include "runtime/plan.h"

#include <algorithm>

namespace suri {
namespace {

constexpr int kDefaultParallel = 32;
constexpr int kGpuParallel = 64;
constexpr int kMostParallel = 1024;
constexpr int kCpuBatchTokens = 256;
constexpr int kGpuBatchTokens = 512;
constexpr int kMostBatchTokens = 2048;
constexpr int kMostFerriedBatchTokens = 8192;
/// Groups that do not keep every position get room for this many long conversations.
constexpr int kConversations = 4;
constexpr int kMostCacheTokens = 1 << 30;

int hint_or(int hint, int fallback, int most) { return hint > 0 ? std::min(hint, most) : fallback; }

bool looks_ahead(const Instruction& instruction) {
  const auto* attention = std::get_if<Attention>(&instruction.operation);
  return attention != nullptr && attention->spans == Attention::Spans::look_ahead;
}

}  // namespace

std::optional<PlanRequest> PlanRequest::for_pictures(size_t index, size_t count) const {
  const size_t first = count - seeing.program_rows.size();
  if (index < first) return std::nullopt;
  return PlanRequest{.context = seeing.program_rows[index - first], .causal = false};
}

Capacity Plan::segment_capacity() const {
  Capacity own = capacity;
  if (piece_rows > 0) own.rows = piece_rows;
  return own;
}

Plan plan_for(const Program& program, const PlanRequest& request, int context, PlanStyle style) {
  const bool lean = style.lean;
  const int usual_batch =
      std::max(style.on_gpu ? kGpuBatchTokens : kCpuBatchTokens, request.ferry.step_rows);
  const int most_batch = request.ferry.gpu != nullptr ? kMostFerriedBatchTokens : kMostBatchTokens;
  Plan plan;
  const int usual_parallel = style.on_gpu && !lean ? kGpuParallel : kDefaultParallel;
  plan.parallel =
      hint_or(request.parallel, usual_parallel, lean ? kDefaultParallel : kMostParallel);
  plan.batch_tokens = hint_or(request.batch_tokens, usual_batch, lean ? usual_batch : most_batch);
  Capacity& capacity = plan.capacity;
  capacity.context = context;
  if (!request.causal) {
    // Short inputs are packed into a step, and each starts a page of its own.
    plan.batch_tokens = std::max(plan.batch_tokens, usual_batch);
    plan.parallel = plan.batch_tokens / 4;
    capacity.rows = std::max(context, plan.batch_tokens);
    capacity.scored_rows = plan.parallel;
    capacity.pages = {std::max(pages_for(context), pages_for(plan.batch_tokens) + plan.parallel) +
                      1};
    return plan;
  }
  plan.keeps_spans_whole = std::ranges::any_of(program.instructions, looks_ahead);
  const int whole_span = plan.keeps_spans_whole ? request.seeing.largest_span : 0;
  capacity.rows = std::max(plan.batch_tokens, plan.parallel + whole_span);
  capacity.scored_rows = std::min(capacity.rows, std::max(plan.parallel, kDefaultParallel));
  if (style.pieces > 1) {
    plan.piece_rows = capacity.rows;
    plan.batch_tokens *= style.pieces;
    capacity.rows = std::max(capacity.rows, plan.batch_tokens);
  }
  const int cache_tokens =
      lean ? 0
           : hint_or(request.cache_tokens, request.may_shrink ? kDefaultCacheTokens : 0,
                     kMostCacheTokens);
  // The spare page lets a full cache copy the page in which a new prompt departs from an old one.
  const int whole = pages_for(std::max(context, cache_tokens)) + 1;
  // A stated size is meant to be used; a model's own context may be far more than anyone needs.
  plan.idle_pages =
      request.may_shrink ? pages_for(std::max(cache_tokens, kDefaultCacheTokens)) : whole;
  const bool grows = style.on_gpu && request.may_shrink && request.cache_tokens <= 0;
  for (const StateGroup& group : program.groups) {
    // What a sequence uses while it runs, and what stays cached after it.
    const bool is_recurrent = group.kind == StateGroup::Kind::recurrent;
    const int running = is_recurrent ? 2 : pages_for(group.window + capacity.rows) + 2;
    const int kept = is_recurrent ? 5 : pages_for(group.window + kEditableTokens) + 1;
    // A snapshot is large, so there are enough for many sequences only if that number was stated.
    const int for_all = is_recurrent ? (request.parallel > 0 ? plan.parallel * running + kept : 0)
                                     : (request.cache_tokens > 0 ? plan.parallel * running : 0);
    const int wanted = lean ? running + kept : std::max(kConversations * (running + kept), for_all);
    capacity.pages.push_back(is_recurrent       ? wanted
                             : group.window > 0 ? std::min(whole, wanted)
                                                : whole);
    if (!grows) continue;
    // Each group but the first starts with enough for any one sequence.
    const int moderate =
        std::max(pages_for(kDefaultCacheTokens) + 1, group.window > 0 ? running + kept : 0);
    capacity.first_pages.push_back(
        std::min(capacity.pages.back(), is_recurrent ? wanted : moderate));
  }
  return plan;
}

}  // namespace suri
