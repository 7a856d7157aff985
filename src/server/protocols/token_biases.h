#pragma once

#include "server/http/field.h"
#include "suri/model.h"

namespace suri::server {

/// Reads "logit_bias", which takes the place of the default biases, and "custom_token_bans". The
/// result has at most one entry for each token, however long the request is.
void read_token_biases(const Field& body, const Vocabulary& vocabulary, SamplingOptions& options);

}  // namespace suri::server
