#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace suri {

/// An index into a model's vocabulary.
using Token = int32_t;

struct TokenLogprob {
  Token token = 0;
  /// The model's own natural log-probability, before any bias or sampler.
  float logprob = 0;
};

struct TokenizeOptions {
  /// Add the tokens that the model wants around a text, such as BOS.
  bool add_special = false;
  /// Read the text of a control token, such as "<|im_end|>", as that token.
  bool parse_special = false;
};

}  // namespace suri
#pragma GCC visibility pop
