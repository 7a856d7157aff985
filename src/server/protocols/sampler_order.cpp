#include "server/protocols/sampler_order.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "suri/cancel.h"

namespace suri::server {
namespace {

/// llama.cpp's short way to name a step.
constexpr std::pair<char, std::string_view> kStepLetters[] = {
    {'e', "penalties"}, {'d', "dry"},         {'s', "top_n_sigma"}, {'k', "top_k"},
    {'f', "tfs_z"},     {'y', "typ_p"},       {'p', "top_p"},       {'m', "min_p"},
    {'x', "xtc"},       {'t', "temperature"}, {'a', "adaptive_p"},  {'i', "infill"}};

constexpr SamplerStep kByKoboldId[] = {
    SamplerStep::top_k,   SamplerStep::top_a,       SamplerStep::top_p,    SamplerStep::tail_free,
    SamplerStep::typical, SamplerStep::temperature, SamplerStep::penalties};

using StepList = std::vector<SamplerStep>;

template <class Items, class Item>
bool holds(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

void add_step(StepList& steps, SamplerStep step) {
  if (!holds(steps, step)) steps.push_back(step);
}

/// llama.cpp's "samplers": a list of names, or a string of letters.
StepList read_named_order(const Field& field) {
  StepList steps;
  const auto add = [&](std::string_view name) {
    CancelScope::check();
    // Whether these would have had an effect is for `refuse_unsupported` to judge.
    if (name == "adaptive_p" || name == "infill") return;
    const std::optional<SamplerStep> step = find_sampler_step(name);
    if (!step) {
      field.reject(R"(a list of known samplers, such as "top_k", or a string of their letters)");
    }
    add_step(steps, *step);
  };
  if (field.is_text()) {
    for (const char letter : field.text()) add(sampler_of_letter(letter));
  } else {
    field.each([&](const Field& item) { add(item.is_text() ? item.text() : ""); });
  }
  return steps;
}

/// Kobold's "sampler_order".
StepList read_numbered_order(const Field& field) {
  constexpr std::string_view kExpected = "a list of ids from 0 to 6";
  if (!field.is_list()) field.reject(kExpected);
  StepList steps;
  for (const Field& id : field) {
    if (!id.is_whole() || id.whole() < 0 || id.whole() >= std::ssize(kByKoboldId))
      field.reject(kExpected);
    add_step(steps, kByKoboldId[id.whole()]);
  }
  return steps;
}

}  // namespace

std::string_view sampler_of_letter(char letter) {
  for (const auto& [known, name] : kStepLetters) {
    if (known == letter) return name;
  }
  return {};
}

void read_sampler_order(const Field& body, SamplingOptions& options) {
  if (const Field named = body["samplers"].filled()) {
    options.order = read_named_order(named);
  } else if (const Field numbered = body["sampler_order"].filled()) {
    set_kobold_order(options, read_numbered_order(numbered));
  }
}

void set_kobold_order(SamplingOptions& options, StepList steps) {
  using Step = SamplerStep;
  // KoboldAI's older orders have six ids, and the penalty comes first.
  if (!holds(steps, Step::penalties)) steps.insert(steps.begin(), Step::penalties);
  for (const int id : {0, 1, 3, 4, 2, 5}) add_step(steps, kByKoboldId[id]);
  steps.insert(std::find(steps.begin(), steps.end(), Step::top_p) + 1, Step::min_p);
  steps.insert(std::find(steps.begin(), steps.end(), Step::temperature) + 1, Step::top_n_sigma);
  steps.insert(steps.begin(), Step::dry);
  steps.push_back(Step::xtc);
  options.order = std::move(steps);
  // Its clients mean KoboldCpp's zero, which is the whole context. llama.cpp's is off.
  if (options.dry_penalty_last_n == 0) options.dry_penalty_last_n = -1;
}

Json sampler_names(const SamplingOptions& options) {
  Json names = Json::array();
  if (options.order) {
    for (const SamplerStep step : *options.order) names.push_back(sampler_step_name(step));
    return names;
  }
  for (int step = 0; step <= static_cast<int>(SamplerStep::temperature); ++step) {
    names.push_back(sampler_step_name(static_cast<SamplerStep>(step)));
  }
  return names;
}

}  // namespace suri::server
