#include "quant/encode.h"

#include <cassert>
#include <cmath>
#include <cstring>
#include <limits>

#include "quant/blocks_k.h"
#include "quant/blocks_small.h"
#include "quant/encode_search.h"

namespace suri {
namespace {

/// The inverse of `take_field`, into bytes that start as zeros.
template <int Count>
void put_field(const uint8_t* __restrict codes, int from, int bits, int to,
               uint8_t* __restrict bytes) {
  for (int i = 0; i < Count; ++i) bytes[i] |= ((codes[i] >> from) & ((1 << bits) - 1)) << to;
}

template <int Count>
void put_nibbles(const uint8_t* codes, uint8_t* bytes) {
  put_field<Count>(codes, 0, 4, 0, bytes);
  put_field<Count>(codes + Count, 0, 4, 4, bytes);
}

// The formats of 32 weights have one usual encoding, which spreads the levels over the block's
// range.

using Codes = std::array<uint8_t, 32>;

/// Zero for a step so small that it is stored as zero and its reciprocal would overflow.
float reciprocal(float step) {
  return std::abs(step) < std::numeric_limits<float>::min() ? 0 : 1 / step;
}

/// The first weight of the largest magnitude.
float extreme_of(const float* values) {
  float extreme = values[0];
  for (int i = 1; i < 32; ++i)
    extreme = std::abs(values[i]) > std::abs(extreme) ? values[i] : extreme;
  return extreme;
}

/// Codes around `zero`, with the extreme weight at code 0.
Codes centred_codes(const float* values, int zero, Half& d) {
  const float step = extreme_of(values) / static_cast<float>(-zero);
  const float inverse = reciprocal(step);
  d = Half::from(step);
  Codes codes;
  for (int i = 0; i < 32; ++i) {
    const float code = values[i] * inverse + (static_cast<float>(zero) + 0.5F);
    codes[i] = std::min(2 * zero - 1, static_cast<int>(code));
  }
  return codes;
}

template <class Block>
void put_five_bits(const Codes& codes, Block& block) {
  put_nibbles<16>(codes.data(), block.nibbles.data());
  for (int i = 0; i < 32; ++i) block.high[i / 8] |= (codes[i] >> 4) << (i % 8);
}

void encode(const float* values, BlockQ4_0& block) {
  put_nibbles<16>(centred_codes(values, 8, block.d).data(), block.nibbles.data());
}

void encode(const float* values, BlockQ5_0& block) {
  put_five_bits(centred_codes(values, 16, block.d), block);
}

void encode(const float* values, BlockQ5_1& block) {
  const float lowest = *std::min_element(values, values + 32);
  const float step = (*std::max_element(values, values + 32) - lowest) / 31;
  const float inverse = reciprocal(step);
  block.d = Half::from(step);
  block.lowest = Half::from(lowest);
  Codes codes;
  for (int i = 0; i < 32; ++i) {
    const float code = (values[i] - lowest) * inverse + 0.5F;
    codes[i] = static_cast<uint8_t>(code);
  }
  put_five_bits(codes, block);
}

void encode(const float* values, BlockQ8_0& block) {
  const float step = std::abs(extreme_of(values)) / 127;
  const float inverse = reciprocal(step);
  block.d = Half::from(step);
  for (int i = 0; i < 32; ++i) {
    // Rounds halves away from zero, as std::round does, but without a call.
    const float level = values[i] * inverse;
    block.levels[i] = static_cast<int8_t>(level + std::copysign(0x1.fffffep-2F, level));
  }
}

/// What Q4_K and Q5_K have in common.
template <class Block>
void put_with_mins(const Unpacked<256, 8>& plain, Block& block) {
  block.d = plain.d;
  block.dmin = plain.dmin;
  auto& bytes = block.scales_and_mins;
  for (int i = 0; i < 4; ++i) {
    bytes[i] = plain.scales[i] | (plain.scales[i + 4] >> 4 << 6);
    bytes[i + 4] = plain.mins[i] | (plain.mins[i + 4] >> 4 << 6);
    bytes[i + 8] = (plain.scales[i + 4] & 15) | (plain.mins[i + 4] & 15) << 4;
    put_nibbles<32>(&plain.codes[64 * i], &block.nibbles[32 * i]);
  }
}

void encode(const float* values, BlockQ4_K& block) {
  put_with_mins(search_with_mins(values, 15), block);
}

void encode(const float* values, BlockQ5_K& block) {
  const auto plain = search_with_mins(values, 31);
  put_with_mins(plain, block);
  for (int i = 0; i < 8; ++i) put_field<32>(&plain.codes[32 * i], 4, 1, i, block.high.data());
}

void encode(const float* values, BlockQ6_K& block) {
  const auto plain = search_symmetric(values);
  block.d = plain.d;
  for (int i = 0; i < 16; ++i) block.scales[i] = static_cast<int8_t>(plain.scales[i] - 128);
  for (int i = 0; i < 2; ++i) put_nibbles<64>(&plain.codes[128 * i], &block.nibbles[64 * i]);
  for (int i = 0; i < 8; ++i) {
    put_field<32>(&plain.codes[32 * i], 4, 2, i % 4 * 2, &block.high[i / 4 * 32]);
  }
}

void encode(const float* value, float& target) { target = *value; }
void encode(const float* value, Half& target) { target = Half::from(*value); }
void encode(const float* value, BrainFloat& target) { target = BrainFloat::from(*value); }
void encode(const float* value, Float8& target) { target = Float8::from(*value); }

template <class Block, size_t Values>
void encode_all(std::span<const float> values, std::byte* target) {
  for (size_t i = 0; i < values.size() / Values; ++i) {
    Block block{};
    encode(&values[i * Values], block);
    std::memcpy(target + i * sizeof block, &block, sizeof block);
  }
}

}  // namespace

float largest_encodable(WeightType type) {
  if (type == WeightType::F32) return std::numeric_limits<float>::max();
  if (type == WeightType::F8_E4M3) return Float8::kMax;
  // The other formats keep their scales and offsets in halves.
  return type == WeightType::BF16 ? BrainFloat{0x7F7F}.value() : Half::kMax;
}

void quantize(WeightType type, std::span<const float> values, std::byte* target) {
  switch (type) {
    case WeightType::F32:
      return encode_all<float, 1>(values, target);
    case WeightType::F16:
      return encode_all<Half, 1>(values, target);
    case WeightType::BF16:
      return encode_all<BrainFloat, 1>(values, target);
    case WeightType::F8_E4M3:
      return encode_all<Float8, 1>(values, target);
    case WeightType::Q4_0:
      return encode_all<BlockQ4_0, 32>(values, target);
    case WeightType::Q5_0:
      return encode_all<BlockQ5_0, 32>(values, target);
    case WeightType::Q5_1:
      return encode_all<BlockQ5_1, 32>(values, target);
    case WeightType::Q8_0:
      return encode_all<BlockQ8_0, 32>(values, target);
    case WeightType::Q4_K:
      return encode_all<BlockQ4_K, 256>(values, target);
    case WeightType::Q5_K:
      return encode_all<BlockQ5_K, 256>(values, target);
    case WeightType::Q6_K:
      return encode_all<BlockQ6_K, 256>(values, target);
    default:
      assert(false && "this type has no encoder");
  }
}

}  // namespace suri
