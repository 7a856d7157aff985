#pragma once

#include <span>

#include "models/builder.h"

namespace suri::models {

/// The number of a head's pairs that turn.
int rotary_pairs(const Builder& model);

/// A rotation with no scaling.
Rotation plain_rotation(const Builder& model, Rotation::Pairing pairing, float base);

/// What applies where a file has no key.
struct RotationDefaults {
  float base = 1e4F;
  float stretch = 1;
};

/// The rotation that the file's "rope.*" keys describe: plain, linear or YaRN. `factors` is empty,
/// or divides each pair's frequency.
Rotation scaled_rotation(const Builder& model, Rotation::Pairing pairing,
                         std::span<const float> factors = {},
                         const RotationDefaults& defaults = {});

}  // namespace suri::models
