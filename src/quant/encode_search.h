#pragma once

// Chooses the scales and codes of the K formats. Each group of weights first gets the evenly spaced
// levels that fit it best; those are then rounded to the block's integer scales. Errors count more
// on large weights, which matter more to a model's output. The method follows ggml's, whose notice
// is in third-party/ggml.

#include "quant/block.h"

namespace suri {

/// For Q4_K and Q5_K: 256 weights as codes from 0 to `top_code`, with six-bit scales and mins.
Unpacked<256, 8> search_with_mins(const float* values, int top_code);

/// For Q6_K: 256 weights as six-bit codes around 32, with eight-bit scales around 128.
Unpacked<256, 16> search_symmetric(const float* values);

}  // namespace suri
