#pragma once

// Vector helpers that are the same for every instruction set.

#include "backends/cpu/kernels/prelude.h"

namespace suri::cpu::SURI_ISA {

template <class To, class From>
SURI_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Vector>
SURI_INLINE Vector load(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
SURI_INLINE void store(void* to, Vector vector) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

/// Up to `kLanes` floats; the other lanes get `fill`. Tails thus use the arithmetic of the body.
SURI_INLINE Floats load_some(const float* from, int count, float fill = 0) {
  if (count >= kLanes) return load<Floats>(from);
  Floats vector = {fill, fill, fill, fill, fill, fill, fill, fill};
  for (int i = 0; i < count; ++i) vector[i] = from[i];
  return vector;
}

SURI_INLINE void store_some(float* to, int count, Floats vector) {
  if (count >= kLanes) return store(to, vector);
  for (int i = 0; i < count; ++i) to[i] = vector[i];
}

SURI_INLINE Floats splat(float x) { return Floats{x, x, x, x, x, x, x, x}; }

/// Four bytes in every lane.
template <class Vector>
SURI_INLINE Vector splat_word(const void* from) {
  const auto word = load<int32_t>(from);
  return as<Vector>(Ints{word, word, word, word, word, word, word, word});
}

SURI_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

/// Combines the lanes in a fixed order.
template <class Vector, class Combine>
SURI_INLINE auto reduce(Vector x, Combine combine) {
  x = combine(x, __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3));
  x = combine(x, __builtin_shufflevector(x, x, 2, 3, 0, 1, 6, 7, 4, 5));
  x = combine(x, __builtin_shufflevector(x, x, 1, 0, 3, 2, 5, 4, 7, 6));
  return x[0];
}

struct Add {
  template <class Vector>
  SURI_INLINE Vector operator()(Vector a, Vector b) const {
    return a + b;
  }
};

struct Larger {
  template <class Vector>
  SURI_INLINE Vector operator()(Vector a, Vector b) const {
    return a > b ? a : b;
  }
};

/// Row `i`, lane `j` goes to row `j`, lane `i`.
SURI_INLINE void transpose(std::array<Ints, kLanes>& rows) {
  std::array<Ints, kLanes> pairs;
  std::array<Ints, kLanes> quads;
  SURI_UNROLL
  for (int i = 0; i < kLanes; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  SURI_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int from = i / 2 * 4 + i % 2;
    const Ints a = pairs[from];
    const Ints b = pairs[from + 2];
    quads[2 * i] = __builtin_shufflevector(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
    quads[2 * i + 1] = __builtin_shufflevector(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
  }
  SURI_UNROLL
  for (int i = 0; i < 4; ++i) {
    rows[i] = __builtin_shufflevector(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    rows[i + 4] = __builtin_shufflevector(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

inline constexpr size_t kCacheLine = 64;

/// Asks for `bytes` bytes, `distance` beyond `from`, which need not exist.
SURI_INLINE void prefetch(const void* from, size_t distance, size_t bytes) {
  SURI_UNROLL
  for (size_t at = 0; at < bytes; at += kCacheLine) {
    __builtin_prefetch(static_cast<const char*>(from) + distance + at);
  }
}

}  // namespace suri::cpu::SURI_ISA
