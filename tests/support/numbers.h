#pragma once

// The loops that make and compare the tests' numbers. Unlike the rest of the tests, they are
// optimised: otherwise they would take longer than the code under test.

#include <cstdint>
#include <random>
#include <vector>

#include "quant/encode.h"

namespace suri::testing {

using Floats = std::vector<float>;

/// Gives std::mt19937's numbers twice as fast, as its words have 32 bits and not 64.
using Twister = std::mersenne_twister_engine<uint32_t, 32, 624, 397, 31, 0x9908B0DF, 11, 0xFFFFFFFF,
                                             7, 0x9D2C5680, 15, 0xEFC60000, 18, 1812433253>;

/// Nearly normal numbers, which are the same on every processor.
Floats draw_normal(Twister& random, size_t count, float deviation, float mean);

/// Writes `count` quantized blocks whose values are below 0.5. Their bytes are random or, if `fill`
/// is not negative, nearly all that byte.
void draw_blocks(Twister& random, const TypeInfo& info, size_t count, int fill, std::byte* out);

/// The length of the difference over the length of `wanted`.
double relative_error(const Floats& got, const Floats& wanted);

}  // namespace suri::testing
