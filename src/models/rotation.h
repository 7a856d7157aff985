#pragma once

#include <span>

#include "models/builder.h"

namespace suri::models {

/// The number of a head's pairs that turn.
int rotary_pairs(const Builder& model);

/// A rotation with no scaling.
Rotation plain_rotation(const Builder& model, Rotation::Pairing pairing, float base);

/// The rotation that the file's "rope.*" keys describe: plain, linear or YaRN. `factors` is empty,
/// or divides each pair's frequency.
Rotation scaled_rotation(const Builder& model, Rotation::Pairing pairing,
                         std::span<const float> factors = {});

}  // namespace suri::models
