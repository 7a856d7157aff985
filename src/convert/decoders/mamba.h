#pragma once

#include <cstdint>
#include <string>

#include "convert/decoders/weights.h"

namespace suri {

/// A Mamba-2 layer, as Granite 4 and Nemotron-H have it.
struct MambaLayer {
  /// The channels of all heads together.
  int64_t inner;
  int64_t heads, groups, state, taps;

  void describe(const Config& config, const ModelKeys& keys) const;
  void take(const std::string& module, int64_t width, Checkpoint& checkpoint,
            DecoderWeights& weights) const;
};

}  // namespace suri
