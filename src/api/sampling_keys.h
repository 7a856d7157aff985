#pragma once

#include "formats/metadata.h"
#include "suri/sampling.h"

namespace suri {

/// Reads the "general.sampling.*" keys. Throws for one that is unknown or out of range.
SamplingDefaults read_sampling_defaults(const Metadata& metadata);

}  // namespace suri
