#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "suri/setting.h"
#include "suri/token.h"

#pragma GCC visibility push(default)
namespace suri {

/// The steps between the logit bias and the draw, in their default order.
enum class SamplerStep {
  penalties,
  dry,
  top_n_sigma,
  top_k,
  top_a,
  tail_free,
  typical,
  top_p,
  min_p,
  xtc,
  temperature,
};

/// llama.cpp's name for a step, such as "top_k".
std::string_view sampler_step_name(SamplerStep step);

/// The step with this name or one of its aliases, in any letter case, with `-`, `_` or nothing
/// between its words.
std::optional<SamplerStep> find_sampler_step(std::string_view name);

/// How the next token is chosen. Names, meanings, defaults and order are llama.cpp's, or for what
/// it lacks, KoboldCpp's.
struct SamplingOptions {
  /// Zero or less takes the likeliest token.
  float temperature = 0.8F;
  /// Zero or less keeps every token.
  int top_k = 40;
  float top_p = 0.95F;
  float min_p = 0.05F;
  float typical_p = 1;
  /// The fewest candidates that typical, top-p, min-p and XTC may leave.
  int min_keep = 0;

  /// How many recent tokens, the prompt's included, the three penalties see; -1 is all of them.
  int repeat_last_n = 64;
  float repeat_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;

  float dry_multiplier = 0;
  float dry_base = 1.75F;
  int dry_allowed_length = 2;
  int dry_penalty_last_n = -1;
  std::vector<std::string> dry_sequence_breakers = {"\n", ":", "\"", "*"};

  float xtc_probability = 0;
  float xtc_threshold = 0.1F;

  /// Version 1 or 2 replaces every step but the logit bias and the temperature.
  int mirostat = 0;
  float mirostat_tau = 5;
  float mirostat_eta = 0.1F;

  /// Added to a token's logit; minus infinity bans the token.
  std::vector<std::pair<Token, float>> logit_bias;

  /// A random seed is drawn when there is none.
  std::optional<uint64_t> seed;

  /// Keeps tokens whose probability is at least this times the square of the likeliest's.
  float top_a = 0;
  /// Cuts the tail where the sorted probabilities' curvature sums to this share. One is off.
  float tail_free = 1;
  /// Keeps logits within this many standard deviations of the largest. Zero or less is off.
  float top_n_sigma = -1;
  /// The temperature moves by up to this much either way, rising with the candidates' entropy.
  float dynatemp_range = 0;
  float dynatemp_exponent = 1;
  /// If positive, the temperature step makes each logit fall with its squared distance from the
  /// largest, times this.
  float smoothing_factor = 0;
  /// The steps to take, each at most once, in place of all of them in the default order.
  std::optional<std::vector<SamplerStep>> order;
  /// A token that is only in the older half of the window gets this share of a repeat penalty's
  /// excess over 1. Outside 0 to 1, or at either, it gets all of it.
  float repeat_slope = 1;
};

/// A `float` or an `int` of `SamplingOptions`.
struct SamplingSetting : Setting<SamplingOptions> {
  /// Who else has it. In a request, any but a `common` one may be blank, as clients' forms leave
  /// it. llama-server's routes do not report an `other` one.
  enum class Origin { common, llama_cpp, other };

  /// The step that must run for it to have an effect.
  std::optional<SamplerStep> step;
  /// Further names for its field in a request, separated by spaces. The first with a value wins.
  std::string_view aliases;
  Origin origin = Origin::common;

  /// As `set`, and adds `step` to an order that lacks it, as a model's file may have given.
  void choose(SamplingOptions& options, const SettingValue& value) const;
};

// clang-format off
inline constexpr SamplingSetting kSamplingSettings[] = {
    {{"temperature", &SamplingOptions::temperature, "--temp --temperature",
      "Default 0.8; 0 takes the likeliest token"},
     SamplerStep::temperature},
    {{"top_k", &SamplingOptions::top_k, "--top-k", "Default 40; 0 is off"}, SamplerStep::top_k},
    {{"top_p", &SamplingOptions::top_p, "--top-p", "Default 0.95; 1 is off"}, SamplerStep::top_p},
    {{"min_p", &SamplingOptions::min_p, "--min-p", "Default 0.05; 0 is off"}, SamplerStep::min_p},
    {{"typical_p", &SamplingOptions::typical_p, "--typical --typical-p", "Default 1: off"},
     SamplerStep::typical, "typical"},
    {{"min_keep", &SamplingOptions::min_keep, "--min-keep",
      "The fewest tokens that a filter leaves (default 0)", {0}}},
    {{"top_a", &SamplingOptions::top_a, "--top-a", "Default 0: off"},
     SamplerStep::top_a, "", SamplingSetting::Origin::other},
    {{"tail_free", &SamplingOptions::tail_free, "--tfs", "Tail-free sampling (default 1: off)"},
     SamplerStep::tail_free, "tfs_z tfs", SamplingSetting::Origin::other},
    {{"top_n_sigma", &SamplingOptions::top_n_sigma, "--top-nsigma --top-n-sigma",
      "Default -1: off"},
     SamplerStep::top_n_sigma, "nsigma", SamplingSetting::Origin::llama_cpp},
    {{"dynatemp_range", &SamplingOptions::dynatemp_range, "--dynatemp-range",
      "How far the temperature may move (default 0: off)"},
     SamplerStep::temperature, "", SamplingSetting::Origin::llama_cpp},
    {{"dynatemp_exponent", &SamplingOptions::dynatemp_exponent, "--dynatemp-exp", "Default 1"},
     SamplerStep::temperature, "", SamplingSetting::Origin::llama_cpp},
    {{"smoothing_factor", &SamplingOptions::smoothing_factor, "--smoothing-factor",
      "Default 0: off"},
     SamplerStep::temperature, "", SamplingSetting::Origin::other},
    {{"repeat_last_n", &SamplingOptions::repeat_last_n, "--repeat-last-n",
      "Tokens that the penalties see (default 64; -1 is all)", {-1}},
     SamplerStep::penalties, "repetition_penalty_range rep_pen_range"},
    {{"repeat_penalty", &SamplingOptions::repeat_penalty, "--repeat-penalty",
      "Default 1: off", {.least = 0, .excludes_least = true}},
     SamplerStep::penalties, "repetition_penalty rep_pen"},
    {{"repeat_slope", &SamplingOptions::repeat_slope, "--repeat-slope",
      "Older tokens' share of that penalty (default 1)"},
     SamplerStep::penalties, "rep_pen_slope", SamplingSetting::Origin::other},
    {{"frequency_penalty", &SamplingOptions::frequency_penalty, "--frequency-penalty",
      "Default 0: off"},
     SamplerStep::penalties},
    {{"presence_penalty", &SamplingOptions::presence_penalty, "--presence-penalty",
      "Default 0: off"},
     SamplerStep::penalties},
    {{"dry_multiplier", &SamplingOptions::dry_multiplier, "--dry-multiplier", "Default 0: off"},
     SamplerStep::dry},
    {{"dry_base", &SamplingOptions::dry_base, "--dry-base", "Default 1.75"}, SamplerStep::dry},
    {{"dry_allowed_length", &SamplingOptions::dry_allowed_length, "--dry-allowed-length",
      "Default 2", {0}},
     SamplerStep::dry},
    {{"dry_penalty_last_n", &SamplingOptions::dry_penalty_last_n, "--dry-penalty-last-n",
      "Default -1: all", {-1}},
     SamplerStep::dry},
    {{"xtc_probability", &SamplingOptions::xtc_probability, "--xtc-probability", "Default 0: off"},
     SamplerStep::xtc},
    {{"xtc_threshold", &SamplingOptions::xtc_threshold, "--xtc-threshold", "Default 0.1"},
     SamplerStep::xtc},
    {{"mirostat", &SamplingOptions::mirostat, "--mirostat",
      "Version 1 or 2 (default 0: off)", {0, 2}},
     {}, "mirostat_mode"},
    {{"mirostat_eta", &SamplingOptions::mirostat_eta, "--mirostat-lr",
      "Mirostat's learning rate (default 0.1)"}},
    {{"mirostat_tau", &SamplingOptions::mirostat_tau, "--mirostat-ent",
      "Mirostat's target entropy (default 5)"}},
};
// clang-format on

/// The settings that a model's publisher recommends, in the file's `general.sampling.*` keys.
struct SamplingDefaults {
  /// Each has a name from `kSamplingSettings`.
  std::vector<std::pair<std::string, SettingValue>> stated;
  std::optional<std::vector<SamplerStep>> order;

  /// `usual`, with the settings that the file states in place of its own.
  SamplingOptions over(SamplingOptions usual = {}) const;
};

}  // namespace suri
#pragma GCC visibility pop
