#pragma once

#include "server/json.h"
#include "suri/sampling.h"

namespace suri::server {

/// Reads llama.cpp's "samplers", or else Kobold's "sampler_order", once the other options have been
/// read. Whatever names no step is passed over, and a field that names none counts as absent.
void read_sampler_order(const Json& body, SamplingOptions& options);

/// The steps' names, as "samplers" takes them.
Json sampler_names(const SamplingOptions& options);

}  // namespace suri::server
