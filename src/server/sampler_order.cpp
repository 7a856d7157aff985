#include "server/sampler_order.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

namespace suri::server {
namespace {

struct StepNames {
  SamplerStep step;
  char letter;
  /// The first is llama.cpp's own.
  std::array<std::string_view, 4> names;
};

/// By `SamplerStep`.
constexpr StepNames kStepNames[] = {
    {SamplerStep::penalties, 'e', {"penalties"}},
    {SamplerStep::dry, 'd', {"dry"}},
    {SamplerStep::top_n_sigma, 's', {"top_n_sigma"}},
    {SamplerStep::top_k, 'k', {"top_k"}},
    {SamplerStep::top_a, '\0', {"top_a"}},
    {SamplerStep::tail_free, 'f', {"tfs_z", "tfs"}},
    {SamplerStep::typical, 'y', {"typ_p", "typical_p", "typical", "typ"}},
    {SamplerStep::top_p, 'p', {"top_p", "nucleus"}},
    {SamplerStep::min_p, 'm', {"min_p"}},
    {SamplerStep::xtc, 'x', {"xtc"}},
    {SamplerStep::temperature, 't', {"temperature", "temp"}},
};

using StepList = std::vector<SamplerStep>;

template <class Items, class Item>
bool holds(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

void add_step(StepList& steps, SamplerStep step) {
  if (!holds(steps, step)) steps.push_back(step);
}

/// llama.cpp's "samplers": a list of names, or a string of letters.
StepList read_named_order(const Json& body) {
  StepList steps;
  const Json* field = find_field(body, "samplers");
  if (field == nullptr || field->is_object()) return {};
  if (field->is_string()) {
    for (const char letter : field->get_ref<const std::string&>()) {
      for (const StepNames& known : kStepNames) {
        if (letter != '\0' && letter == known.letter) add_step(steps, known.step);
      }
    }
    return steps;
  }
  for (const Json& item : *field) {
    if (!item.is_string()) continue;
    auto name = item.get<std::string>();
    std::replace(name.begin(), name.end(), '-', '_');
    for (const StepNames& known : kStepNames) {
      if (!name.empty() && holds(known.names, name)) add_step(steps, known.step);
    }
  }
  return steps;
}

/// Kobold's "sampler_order". The steps that have no id go where KoboldCpp puts them.
StepList read_numbered_order(const Json& body) {
  using Step = SamplerStep;
  constexpr Step kById[] = {Step::top_k,   Step::top_a,       Step::top_p,    Step::tail_free,
                            Step::typical, Step::temperature, Step::penalties};
  const Json* field = find_field(body, "sampler_order");
  if (field == nullptr || !field->is_array()) return {};
  StepList steps;
  for (const Json& id : *field) {
    if (id.is_number_unsigned() && id.get<uint64_t>() < std::size(kById)) {
      add_step(steps, kById[id.get<size_t>()]);
    }
  }
  if (steps.empty()) return {};
  // KoboldAI's older orders have six ids, and the penalty comes first.
  if (!holds(steps, Step::penalties)) steps.insert(steps.begin(), Step::penalties);
  for (const int id : {0, 1, 3, 4, 2, 5}) add_step(steps, kById[id]);
  steps.insert(std::find(steps.begin(), steps.end(), Step::top_p) + 1, Step::min_p);
  steps.insert(std::find(steps.begin(), steps.end(), Step::temperature) + 1, Step::top_n_sigma);
  steps.insert(steps.begin(), Step::dry);
  steps.push_back(Step::xtc);
  return steps;
}

}  // namespace

void read_sampler_order(const Json& body, SamplingOptions& options) {
  if (StepList named = read_named_order(body); !named.empty()) {
    options.order = std::move(named);
  } else if (StepList numbered = read_numbered_order(body); !numbered.empty()) {
    options.order = std::move(numbered);
    // Its clients mean KoboldCpp's zero, which is the whole context. llama.cpp's is off.
    if (options.dry_penalty_last_n == 0) options.dry_penalty_last_n = -1;
  }
}

Json sampler_names(const SamplingOptions& options) {
  Json names = Json::array();
  for (const StepNames& known : kStepNames) names.push_back(known.names.front());
  if (!options.order) return names;
  Json ordered = Json::array();
  for (const SamplerStep step : *options.order) ordered.push_back(names[static_cast<size_t>(step)]);
  return ordered;
}

}  // namespace suri::server
