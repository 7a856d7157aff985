// The functions of suri/sampling.h.

#include <algorithm>
#include <array>
#include <string>

#include "base/error.h"
#include "base/plain_text.h"
#include "suri/sampling.h"

namespace suri {
namespace {

/// By `SamplerStep`. The first of each is llama.cpp's own.
constexpr std::array<std::string_view, 4> kSamplerStepNames[] = {
    {"penalties"},
    {"dry"},
    {"top_n_sigma"},
    {"top_k"},
    {"top_a"},
    {"tfs_z", "tfs"},
    {"typ_p", "typical_p", "typical", "typ"},
    {"top_p", "nucleus"},
    {"min_p"},
    {"xtc"},
    {"temperature", "temp"}};
static_assert(std::size(kSamplerStepNames) == static_cast<size_t>(SamplerStep::temperature) + 1);

std::string letters_of(std::string_view name) {
  std::string letters;
  for (const char letter : name) {
    if (letter != '_' && letter != '-') letters += lower_case(letter);
  }
  return letters;
}

}  // namespace

std::string_view sampler_step_name(SamplerStep step) {
  return kSamplerStepNames[static_cast<size_t>(step)].front();
}

std::optional<SamplerStep> find_sampler_step(std::string_view name) {
  const std::string letters = letters_of(name);
  for (size_t step = 0; step < std::size(kSamplerStepNames); ++step) {
    for (const std::string_view known : kSamplerStepNames[step]) {
      if (!known.empty() && letters_of(known) == letters) return static_cast<SamplerStep>(step);
    }
  }
  return {};
}

void SamplingSetting::choose(SamplingOptions& options, const SettingValue& value) const {
  set(options, value);
  if (!step || !options.order) return;
  std::vector<SamplerStep>& order = *options.order;
  if (std::find(order.begin(), order.end(), *step) != order.end()) return;
  const auto is_later = [this](SamplerStep other) { return other > step; };
  order.insert(std::find_if(order.begin(), order.end(), is_later), *step);
}

SamplingOptions SamplingDefaults::over(SamplingOptions usual) const {
  for (const auto& [name, value] : stated) {
    const SamplingSetting* setting = find_setting(kSamplingSettings, name);
    if (setting == nullptr) fail("there is no sampling setting \"{}\"", name);
    setting->set(usual, value);
  }
  if (order) usual.order = order;
  return usual;
}

}  // namespace suri
