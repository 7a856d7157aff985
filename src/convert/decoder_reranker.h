#pragma once

#include "convert/architecture.h"

namespace suri {

/// Turns a decoder that scores a pair by the logit of a word such as "yes", as Qwen3-Reranker does,
/// into a classifier with a `rerank` template. `module` is the configuration of its LogitScore
/// module, and `transformer` that of the module that holds the model. The keys of the tokenizer and
/// of the prompts must be set already.
void import_decoder_reranker(const Config& module, const Config& transformer,
                             const ModelKeys& keys);

}  // namespace suri
