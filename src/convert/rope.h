#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "convert/architecture.h"

namespace suri {

/// The object that holds the rotary settings: `rope_scaling`, or `rope_parameters` since
/// transformers 5.
Config rope_settings(const Config& config);

/// Such as "default" or "yarn".
std::string rope_type(const Config& rope);

/// Gives `channels` back if a head can have that many rotated.
int64_t rotated_channels(const Config& config, int64_t channels);
/// How many of a head's channels `partial_rotary_factor` asks to rotate.
int64_t stated_channels(const Config& config, const Config& rope, int64_t head_size);

/// What an architecture can rotate of each head.
enum class Rotated { all, stated_share };

/// Sets the "rope.*" keys and adds the tensors of frequency factors, for heads of `head_size`.
void describe_rope(const Config& config, const Config& rope, int64_t head_size,
                   const ModelKeys& keys, Rotated rotated = Rotated::all);

/// How many pairs follow each of an image's three coordinates. A text does not depend on it, but
/// llama.cpp needs the key.
void describe_rope_sections(const Config& rope, std::vector<double> fallback,
                            const ModelKeys& keys);

/// Dynamic scaling changes nothing within the model's own context, so the file ends there.
void describe_dynamic_rope(const ModelKeys& keys);

}  // namespace suri
