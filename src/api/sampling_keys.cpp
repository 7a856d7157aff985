#include "api/sampling_keys.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <sstream>

#include "base/error.h"
#include "formats/bytes.h"
#include "suri/sampler_steps.h"

namespace suri {
namespace {

class SamplingKeys {
 public:
  explicit SamplingKeys(const Metadata& metadata) : metadata_(metadata) {}

  std::optional<float> real(std::string_view name) {
    const auto value = metadata_.real(reading(name));
    if (!value) return {};
    require(std::abs(*value) <= std::numeric_limits<float>::max(), name, "a finite number");
    return static_cast<float>(*value);
  }

  std::optional<float> positive(std::string_view name) {
    const auto value = real(name);
    require(!value || *value > 0, name, "above 0");
    return value;
  }

  std::optional<float> probability(std::string_view name) {
    const auto value = real(name);
    require(!value || (*value >= 0 && *value <= 1), name, "from 0 to 1");
    return value;
  }

  std::optional<int> integer(std::string_view name, int least,
                             int most = std::numeric_limits<int>::max()) {
    const auto value = metadata_.integer(reading(name));
    if (!value) return {};
    require(*value >= least && *value <= most, name, format("from {} to {}", least, most));
    return static_cast<int>(*value);
  }

  /// Names with semicolons or commas between them. A list without any says nothing.
  std::optional<std::vector<SamplerStep>> steps(std::string_view name) {
    std::string names(metadata_.text(reading(name)).value_or(""));
    std::ranges::replace_if(
        names, [](char letter) { return letter == ';' || letter == ','; }, ' ');
    std::vector<SamplerStep> steps;
    std::istringstream words(names);
    for (std::string word; words >> word;) {
      const auto step = find_sampler_step(word);
      if (!step) {
        fail("key {} names the sampler '{}', which suri does not have", key(name),
             printable(abridged(word)));
      }
      require(std::ranges::find(steps, *step) == steps.end(), name, "a list without repeats");
      steps.push_back(*step);
    }
    if (steps.empty()) return {};
    return steps;
  }

  /// Throws for a key that nothing has asked for, unless it is zero, which turns any sampler off.
  void refuse_others() const {
    for (const std::string_view other : metadata_.keys()) {
      if (!other.starts_with(key("")) || read_.contains(other)) continue;
      if (metadata_.describe(other) == "0") continue;
      fail("key {} is not a sampling setting that suri knows", printable(abridged(other)));
    }
  }

 private:
  static std::string key(std::string_view name) { return format("general.sampling.{}", name); }
  const std::string& reading(std::string_view name) { return *read_.insert(key(name)).first; }

  void require(bool holds, std::string_view name, std::string_view wanted) const {
    if (holds) return;
    fail("key {} should be {}, but is {}", key(name), wanted, metadata_.describe(key(name)));
  }

  const Metadata& metadata_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace

SamplingDefaults read_sampling_defaults(const Metadata& metadata) {
  SamplingKeys keys(metadata);
  SamplingDefaults defaults{.temperature = keys.real("temp"),
                            .top_k = keys.integer("top_k", -1),
                            .top_p = keys.probability("top_p"),
                            .min_p = keys.probability("min_p"),
                            .repeat_last_n = keys.integer("penalty_last_n", -1),
                            .repeat_penalty = keys.positive("penalty_repeat"),
                            .xtc_probability = keys.probability("xtc_probability"),
                            .xtc_threshold = keys.probability("xtc_threshold"),
                            .mirostat = keys.integer("mirostat", 0, 2),
                            .mirostat_tau = keys.real("mirostat_tau"),
                            .mirostat_eta = keys.real("mirostat_eta"),
                            .order = keys.steps("sequence")};
  keys.refuse_others();
  return defaults;
}

}  // namespace suri
