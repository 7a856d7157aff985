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

[[noreturn]] void reject_samplers() {
  reject_field("samplers",
               R"(a list of known samplers, such as "top_k", or a string of their letters)");
}

/// llama.cpp's "samplers": a list of names, or a string of letters.
StepList read_named_order(const Json& field) {
  StepList steps;
  const auto add = [&](const auto& is_meant) {
    // Whether these would have had an effect is for `refuse_unsupported` to judge.
    if (is_meant(StepNames{{}, 'a', {"adaptive_p"}}) || is_meant(StepNames{{}, 'i', {"infill"}})) {
      return;
    }
    const auto* known = std::find_if(std::begin(kStepNames), std::end(kStepNames), is_meant);
    if (known == std::end(kStepNames)) reject_samplers();
    add_step(steps, known->step);
  };
  if (field.is_string()) {
    for (const char letter : field.get_ref<const std::string&>()) {
      add([letter](const StepNames& known) { return letter != '\0' && letter == known.letter; });
    }
    return steps;
  }
  if (!field.is_array()) reject_samplers();
  for (const Json& item : field) {
    std::string name = item.is_string() ? item.get<std::string>() : "";
    std::replace(name.begin(), name.end(), '-', '_');
    add([&name](const StepNames& known) { return !name.empty() && holds(known.names, name); });
  }
  return steps;
}

/// Kobold's "sampler_order".
StepList read_numbered_order(const Json& field) {
  const auto is_id = [](const Json& id) {
    return id.is_number_unsigned() && id.get<uint64_t>() < std::size(kByKoboldId);
  };
  if (!field.is_array() || !std::all_of(field.begin(), field.end(), is_id)) {
    reject_field("sampler_order", "a list of ids from 0 to 6");
  }
  StepList steps;
  for (const Json& id : field) add_step(steps, kByKoboldId[id.get<size_t>()]);
  return steps;
}

}  // namespace

void read_sampler_order(const Json& body, SamplingOptions& options) {
  if (const Json* named = find_filled(body, "samplers")) {
    options.order = read_named_order(*named);
  } else if (const Json* numbered = find_filled(body, "sampler_order")) {
    set_kobold_order(options, read_numbered_order(*numbered));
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
  for (const StepNames& known : kStepNames) names.push_back(known.names.front());
  if (!options.order) return names;
  Json ordered = Json::array();
  for (const SamplerStep step : *options.order) ordered.push_back(names[static_cast<size_t>(step)]);
  return ordered;
}

}  // namespace suri::server
