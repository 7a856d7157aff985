#include "api/sampling_keys.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "formats/bytes.h"

namespace suri {
namespace {

constexpr std::string_view kSamplingPrefix = "general.sampling.";
constexpr std::string_view kSequenceKey = "general.sampling.sequence";

struct SamplingKey {
  /// After the prefix.
  std::string_view key;
  std::string_view setting;
  /// Narrower than the setting's own, since a file that is outside it is surely broken.
  std::optional<SettingRange> range;
};

constexpr SettingRange kProbability{0, 1};
constexpr SamplingKey kSamplingKeys[] = {
    {"temp", "temperature"},
    {"top_k", "top_k", SettingRange{-1}},
    {"top_p", "top_p", kProbability},
    {"min_p", "min_p", kProbability},
    {"penalty_last_n", "repeat_last_n"},
    {"penalty_repeat", "repeat_penalty"},
    {"xtc_probability", "xtc_probability", kProbability},
    {"xtc_threshold", "xtc_threshold", kProbability},
    {"mirostat", "mirostat"},
    {"mirostat_tau", "mirostat_tau"},
    {"mirostat_eta", "mirostat_eta"},
};

SettingValue read_stated(const Metadata& metadata, std::string_view key, const SamplingKey& known) {
  const SamplingSetting& setting = *find_setting(kSamplingSettings, known.setting);
  const SettingRange range = known.range.value_or(setting.range);
  const SettingValue example = setting.default_value();
  // As text, so that a number too large for the setting is refused like any other.
  const std::string text = std::holds_alternative<int>(example)
                               ? format("{}", metadata.integer(key).value_or(0))
                               : format("{}", metadata.real(key).value_or(0));
  const std::optional<SettingValue> value = range.parse(text, example);
  if (!value) {
    fail("key {} should be {}, but is {}", key, range.describe(example), metadata.describe(key));
  }
  return *value;
}

/// Names with semicolons or commas between them. A list without any says nothing.
std::optional<std::vector<SamplerStep>> read_sequence(const Metadata& metadata) {
  std::string names(metadata.text(kSequenceKey).value_or(""));
  std::ranges::replace_if(
      names, [](char letter) { return letter == ';' || letter == ','; }, ' ');
  std::vector<SamplerStep> steps;
  std::istringstream words(names);
  for (std::string word; words >> word;) {
    const auto step = find_sampler_step(word);
    if (!step) {
      fail("key {} names the sampler '{}', which suri does not have", kSequenceKey,
           printable(abridged(word)));
    }
    if (std::ranges::find(steps, *step) != steps.end()) {
      fail("key {} should be a list without repeats, but is {}", kSequenceKey,
           metadata.describe(kSequenceKey));
    }
    steps.push_back(*step);
  }
  if (steps.empty()) return {};
  return steps;
}

}  // namespace

SamplingDefaults read_sampling_defaults(const Metadata& metadata) {
  SamplingDefaults defaults{.order = read_sequence(metadata)};
  for (const std::string_view key : metadata.keys()) {
    if (!key.starts_with(kSamplingPrefix) || key == kSequenceKey) continue;
    const auto* known =
        std::ranges::find(kSamplingKeys, key.substr(kSamplingPrefix.size()), &SamplingKey::key);
    if (known != std::end(kSamplingKeys)) {
      defaults.stated.emplace_back(known->setting, read_stated(metadata, key, *known));
    } else if (metadata.describe(key) != "0") {  // which turns any sampler off
      fail("key {} is not a sampling setting that suri knows", printable(abridged(key)));
    }
  }
  return defaults;
}

}  // namespace suri
