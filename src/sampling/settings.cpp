#include "sampling/settings.h"

#include <algorithm>
#include <bitset>
#include <cmath>

#include "base/error.h"
#include "sampling/penalties.h"

namespace suri {
namespace {

constexpr size_t kStepCount = static_cast<size_t>(SamplerStep::temperature) + 1;

void validate_order(const std::vector<SamplerStep>& order) {
  std::bitset<kStepCount> seen;
  for (const SamplerStep step : order) {
    const auto index = static_cast<size_t>(step);
    if (index >= kStepCount) {
      fail("the sampler order holds {}, which is no step", static_cast<int>(step));
    }
    if (seen[index]) fail("the sampler order holds step {} twice", index);
    seen[index] = true;
  }
}

std::vector<SamplerStep> default_order() {
  std::vector<SamplerStep> order(kStepCount);
  for (size_t i = 0; i < kStepCount; ++i) order[i] = static_cast<SamplerStep>(i);
  return order;
}

bool is_on(SamplerStep step, const SamplingOptions& options, int vocabulary_size) {
  switch (step) {
    case SamplerStep::penalties:
      return RepeatPenalty::is_on(options);
    case SamplerStep::dry:
      return DryPenalty::is_on(options);
    case SamplerStep::top_n_sigma:
      return options.top_n_sigma > 0;
    case SamplerStep::top_k:
      return options.top_k > 0 && options.top_k < vocabulary_size;
    case SamplerStep::top_a:
      return options.top_a > 0;
    case SamplerStep::tail_free:
      return options.tail_free < 1;
    case SamplerStep::typical:
      return options.typical_p < 1;
    case SamplerStep::top_p:
      return options.top_p < 1;
    case SamplerStep::min_p:
      return options.min_p > 0;
    case SamplerStep::xtc:
      return options.xtc_probability > 0 && options.xtc_threshold <= 0.5F;
    case SamplerStep::temperature:
      break;
  }
  return true;
}

bool may_change_likeliest(SamplerStep step) {
  return step == SamplerStep::penalties || step == SamplerStep::dry ||
         step == SamplerStep::typical || step == SamplerStep::xtc;
}

bool is_greedy(const SamplingOptions& options) {
  return options.temperature <= 0 && options.dynatemp_range <= 0;
}

bool only_lowers_logits(SamplerStep step, const SamplingOptions& options) {
  if (step == SamplerStep::dry) return options.dry_multiplier >= 0;
  return step == SamplerStep::penalties && options.repeat_penalty >= 1 &&
         options.frequency_penalty >= 0 && options.presence_penalty >= 0;
}

}  // namespace

void validate_sampling(const SamplingOptions& options, int vocabulary_size) {
  for (const SamplingSetting& setting : kSamplingSettings) setting.check(options);
  if (options.dry_sequence_breakers.size() > DryPenalty::kMaxBreakers) {
    fail("dry_sequence_breakers has {} strings, and the limit is {}",
         options.dry_sequence_breakers.size(), DryPenalty::kMaxBreakers);
  }
  for (const std::string& breaker : options.dry_sequence_breakers) {
    if (breaker.size() <= DryPenalty::kMaxBreakerBytes) continue;
    fail("one of dry_sequence_breakers has {} bytes, and the limit is {}", breaker.size(),
         DryPenalty::kMaxBreakerBytes);
  }
  for (const auto& [token, bias] : options.logit_bias) {
    if (token < 0 || token >= vocabulary_size) {
      fail("logit_bias names token {}, but this model's tokens are 0 to {}", token,
           vocabulary_size - 1);
    }
    if (std::isnan(bias)) fail("logit_bias for token {} is not a number", token);
  }
  if (options.order) validate_order(*options.order);
}

std::vector<SamplerStep> active_steps(const SamplingOptions& options, int vocabulary_size) {
  if (options.mirostat != 0) return {};
  std::vector<SamplerStep> steps = options.order.value_or(default_order());
  std::erase_if(steps, [&](SamplerStep step) { return !is_on(step, options, vocabulary_size); });
  if (is_greedy(options)) {
    // Only the likeliest token at the temperature step matters, and an order cannot leave that out.
    steps.erase(std::find(steps.begin(), steps.end(), SamplerStep::temperature), steps.end());
    while (!steps.empty() && !may_change_likeliest(steps.back())) steps.pop_back();
    steps.push_back(SamplerStep::temperature);
  }
  return steps;
}

std::optional<size_t> first_cut(const SamplingOptions& options,
                                const std::vector<SamplerStep>& steps) {
  for (const auto& [token, bias] : options.logit_bias) {
    if (bias > 0) return std::nullopt;
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i] == SamplerStep::top_k || steps[i] == SamplerStep::min_p) return i;
    if (steps[i] == SamplerStep::temperature && is_greedy(options)) return i;
    if (!only_lowers_logits(steps[i], options)) break;
  }
  return std::nullopt;
}

}  // namespace suri
