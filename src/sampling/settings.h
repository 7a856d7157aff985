#pragma once

#include <vector>

#include "suri/sampling.h"

namespace suri {

/// Throws `Error` naming the option that is out of range.
void validate_sampling(const SamplingOptions& options, int vocabulary_size);

/// The steps that can affect which token is chosen, in the order to take them. Mirostat has none.
std::vector<SamplerStep> active_steps(const SamplingOptions& options, int vocabulary_size);

}  // namespace suri
