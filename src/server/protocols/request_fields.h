#pragma once

#include <string_view>
#include <vector>

#include "server/http/field.h"
#include "suri/model.h"

namespace suri::server {

/// How many strings a list may hold, and how long each may be.
struct StringLimits {
  size_t count;
  size_t bytes;
};

/// What the library accepts. It does not publish these, so a test holds the two together.
inline constexpr StringLimits kStopLimits{1024, 4096};
inline constexpr StringLimits kPhraseLimits{4096, 256};

/// Reads text, or a list of token ids and texts. Tokens such as BOS are added
/// only to a text that comes first.
std::vector<Token> read_tokens(const Field& field, const Vocabulary& vocabulary,
                               TokenizeOptions options);

/// The strings that are not empty, from a list or a lone string. Throws past `limits`.
std::vector<std::string> strings_in(const Field& field, StringLimits limits);

/// The text of a request's tokens. Throws if it is longer than a body may be, since one short id
/// can stand for a long piece.
std::string spell_tokens(std::span<const Token> tokens, const Vocabulary& vocabulary,
                         bool render_special = true);

/// Reads the fields that the protocols share, under any of their names, into `request`, which holds
/// the defaults: the samplers and their order, seed, logit bias, banned tokens and phrases, length,
/// stop strings, grammar or schema, the showing of control tokens, `ignore_eos` and `cache_prompt`.
void read_sampling_fields(const Field& body, const Vocabulary& vocabulary, Request& request);

/// The settings of `request`, under the names that requests use.
Json generation_settings(const Request& request);

}  // namespace suri::server
