#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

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

/// The settings that a model's publisher recommends, in the file's `general.sampling.*` keys.
struct SamplingDefaults {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<int> repeat_last_n;
  std::optional<float> repeat_penalty;
  std::optional<float> xtc_probability;
  std::optional<float> xtc_threshold;
  std::optional<int> mirostat;
  std::optional<float> mirostat_tau;
  std::optional<float> mirostat_eta;
  std::optional<std::vector<SamplerStep>> order;

  /// `usual`, with the settings that the file states in place of its own.
  SamplingOptions over(SamplingOptions usual = {}) const;
};

}  // namespace suri
#pragma GCC visibility pop
