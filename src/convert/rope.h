#pragma once

#include <cstdint>

#include "convert/architecture.h"

namespace suri {

/// The object that holds the rotary settings: `rope_scaling`, or `rope_parameters` since
/// transformers 5.
Config rope_settings(const Config& config);

/// Sets the "rope.*" keys and adds the tensors of frequency factors, for heads of `head_size`.
void describe_rope(const Config& config, const Config& rope, int64_t head_size,
                   const ModelKeys& keys);

/// Dynamic scaling changes nothing within the model's own context, so the file ends there.
void describe_dynamic_rope(const ModelKeys& keys);

}  // namespace suri
