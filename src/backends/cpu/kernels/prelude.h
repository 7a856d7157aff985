#pragma once

// Everything that the kernels use from outside. It comes before an instruction set is switched on,
// so that no shared inline function is compiled for a processor that may be absent.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernels.h"
#include "quant/blocks.h"

#define SURI_INLINE [[gnu::always_inline]] inline
#define SURI_INLINE_LAMBDA __attribute__((always_inline))
#define SURI_UNROLL _Pragma("GCC unroll 32")

// The functions between these two are compiled for the instruction sets that are named.
#define SURI_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define SURI_PUSH_TARGET(names) \
  SURI_PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#define SURI_POP_TARGET SURI_PRAGMA(clang attribute pop)
#else
#define SURI_PUSH_TARGET(names) SURI_PRAGMA(GCC push_options) SURI_PRAGMA(GCC target(names))
#define SURI_POP_TARGET SURI_PRAGMA(GCC pop_options)
#endif
