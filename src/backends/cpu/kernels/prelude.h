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
#include <utility>

#include "backends/cpu/kernels.h"
#include "quant/blocks.h"

#define SURI_INLINE [[gnu::always_inline]] inline
#define SURI_INLINE_LAMBDA __attribute__((always_inline))
#define SURI_UNROLL _Pragma("GCC unroll 32")
