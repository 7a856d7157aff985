#include "suri/sampler_steps.h"

#include <array>
#include <string>

#include "base/plain_text.h"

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

}  // namespace suri
