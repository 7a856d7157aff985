#pragma once

// Everything that the kernels use from outside. It comes before an instruction set is switched on,
// so that no shared inline function is compiled for a processor that may be absent.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "backends/cpu/kernels.h"
#include "quant/blocks.h"

#define SURI_INLINE [[gnu::always_inline]] inline
#define SURI_UNROLL _Pragma("GCC unroll 16")

namespace suri::cpu {

// 256 bits, seen four ways. Sums of shorts wrap, so they are unsigned.
using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Shorts = uint16_t __attribute__((vector_size(32)));
using Bytes = uint8_t __attribute__((vector_size(32)));

inline constexpr int kLanes = 8;
/// Vectors across one strip.
inline constexpr int kHalves = kStripRows / kLanes;

}  // namespace suri::cpu
