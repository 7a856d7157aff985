#pragma once

#include <bit>
#include <cstddef>
#include <cstring>

#include "quant/blocks_codebook.h"
#include "quant/blocks_k.h"
#include "quant/blocks_low_bit.h"
#include "quant/blocks_small.h"

namespace suri {

static_assert(std::endian::native == std::endian::little, "blocks are read as they lie in a file");

template <class... Blocks>
struct BlockList {};

/// A format in this list gets a decoder and the CPU's integer kernels.
using AllBlocks =
    BlockList<BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ8_0, BlockIQ4_NL, BlockMXFP4,
              BlockQ2_K, BlockQ3_K, BlockQ4_K, BlockQ5_K, BlockQ6_K, BlockIQ4_XS, BlockIQ2_XXS,
              BlockIQ2_XS, BlockIQ2_S, BlockIQ3_XXS, BlockIQ3_S, BlockIQ1_S, BlockIQ1_M, BlockTQ1_0,
              BlockTQ2_0, BlockQ1_0, BlockQ2_0, BlockNVFP4>;

/// Reads element `index` of an array that may lie at any alignment.
template <class T>
T read_unaligned(const std::byte* array, int64_t index) {
  T element;
  std::memcpy(&element, array + index * sizeof(T), sizeof(T));
  return element;
}

/// Writes the `kGeometry.values` weights of an unpacked block.
template <class Block>
void decode_unpacked(const typename Block::Plain& plain, float* __restrict values) {
  static constexpr Geometry kGeometry = Block::kGeometry;
  for (int g = 0; g < kGeometry.groups(); ++g) {
    float step = kGeometry.unit;
    if constexpr (kGeometry.has_group_d) {
      step *= plain.d[g].value();
    } else {
      step *= plain.d.value();
    }
    float offset = kGeometry.has_min ? plain.dmin.value() : 0;
    if constexpr (kGeometry.scale_bits > 0) {
      step *= static_cast<float>(plain.scales[g] - kGeometry.scale_zero);
      if constexpr (kGeometry.has_min) offset *= static_cast<float>(plain.mins[g]);
    }
    for (int i = 0; i < kGeometry.group; ++i) {
      const int at = g * kGeometry.group + i;
      values[at] = step * static_cast<float>(kGeometry.level(plain.codes[at])) - offset;
    }
  }
}

}  // namespace suri
