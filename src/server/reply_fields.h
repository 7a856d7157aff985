#pragma once

#include <span>

#include "server/json_text.h"
#include "suri/model.h"

/// The parts of a reply that llama-server's routes and OpenAI's write alike.
namespace suri::server {

JsonText timings_text(const Summary& summary);

/// JSON has no minus infinity.
JsonText logprob_number(float logprob);

/// A lazy list of each token and its alternatives. The arguments must last until it is written.
JsonText logprob_list(const Vocabulary& vocabulary, std::span<const GeneratedToken> steps,
                      bool with_ids);

}  // namespace suri::server
