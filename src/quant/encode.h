#pragma once

#include <cstddef>
#include <span>

#include "quant/type.h"

namespace suri {

/// The largest magnitude that `quantize` takes for `type`.
float largest_encodable(WeightType type);

/// Writes `values`, whole blocks of numbers no larger than `largest_encodable`, to `target` at any
/// alignment. `type` is F32, F16, BF16, F8_E4M3, Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K or Q6_K.
void quantize(WeightType type, std::span<const float> values, std::byte* target);

}  // namespace suri
