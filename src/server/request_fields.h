#pragma once

#include <string_view>
#include <vector>

#include "server/json.h"
#include "suri/model.h"

namespace suri::server {

/// Reads text, or a list of token ids and texts, from the field `key`. Tokens such as BOS are added
/// only to a text that comes first.
std::vector<Token> read_tokens(const Json& value, std::string_view key,
                               const Vocabulary& vocabulary, TokenizeOptions options);

/// Reads the fields that the protocols share into `request`, which holds the defaults: the
/// samplers, the seed, the logit bias, stop strings and `ignore_eos`. Refuses a grammar or schema.
void read_sampling_fields(const Json& body, const Vocabulary& vocabulary, Request& request);

/// The samplers' settings, under the names that requests use.
Json sampler_fields(const SamplingOptions& options);

}  // namespace suri::server
