#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "suri/token.h"

namespace suri {

/// How the next token is chosen. Names, meanings, defaults and order are llama.cpp's: logit bias,
/// penalties, DRY, top-k, typical, top-p, min-p, XTC, temperature.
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
};

}  // namespace suri
