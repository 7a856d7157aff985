#pragma once

// The primitives in plain C++, which also says what each one means.

#define SURI_ISA portable
#define SURI_VECTOR_BYTES 16
#include "backends/cpu/kernels/vectors.h"

namespace suri::cpu::SURI_ISA {

inline constexpr const char* kName = "portable";
/// The tokens that share one pass over a strip, as the registers allow.
inline constexpr int kIntegerTile = 1;
inline constexpr int kFloatTile = 2;

/// Stops the compiler from reordering the sum that `x` holds, which would spill registers.
template <class Vector>
SURI_INLINE void pin(Vector& /*x*/) {}

/// a * b + c, fused where that is the faster.
SURI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

/// `b` if either is NaN.
SURI_INLINE Floats larger_or_second(Floats a, Floats b) { return a > b ? a : b; }

/// Each short is the sum of two neighbouring products of an unsigned `a` and a signed `b`. Callers
/// keep that within a short.
SURI_INLINE Shorts dot_pairs(Bytes a, Bytes b) {
  const auto low = as<Shorts>(as<SignedShorts>(as<Shorts>(b) << 8) >> 8);
  const auto high = as<Shorts>(as<SignedShorts>(b) >> 8);
  return (as<Shorts>(a) & 0xFF) * low + (as<Shorts>(a) >> 8) * high;
}

/// Each int is the sum of two neighbouring products of signed shorts.
SURI_INLINE Ints dot_pairs(Shorts a, Shorts b) {
  return (as<Ints>(a) << 16 >> 16) * (as<Ints>(b) << 16 >> 16) +
         (as<Ints>(a) >> 16) * (as<Ints>(b) >> 16);
}

/// `x`, negated where the signed `sign` is negative. Where `sign` is zero it may be either or zero.
SURI_INLINE Bytes with_sign(Bytes x, Bytes sign) {
  const Bytes negative = -as<Bytes>((as<Shorts>(sign) >> 7) & 0x0101);
  return (x ^ negative) - negative;
}

SURI_INLINE Bytes magnitude(Bytes x) { return with_sign(x, x); }

/// table[index], for indices below 16. `table` repeats every 16 bytes.
SURI_INLINE Bytes look_up(Bytes table, Bytes indices) {
  Bytes found;
  for (size_t i = 0; i < sizeof found; ++i) found[i] = table[indices[i]];
  return found;
}

/// In each lane, byte `first` of the lane and byte `second`, as two shorts.
SURI_INLINE Shorts pick_bytes(Bytes x, int first, int second) {
  const auto lanes = as<Ints>(x);
  return as<Shorts>(((lanes >> (8 * first)) & 0xFF) | ((lanes >> (8 * second)) & 0xFF) << 16);
}

/// To nearest, ties to even, for magnitudes below 2^22.
SURI_INLINE Ints round_to_ints(Floats x) {
  constexpr float kShifter = 0x1.8p23F;  // floats near this are one apart
  return (as<Ints>(x + kShifter) & 0x7FFFFF) - 0x400000;
}

/// Four vectors of ints that fit in signed bytes, in order.
SURI_INLINE Bytes narrow(const std::array<Ints, 4>& ints) {
  Bytes bytes;
  for (int i = 0; i < 4 * kLanes; ++i)
    bytes[i] = static_cast<uint8_t>(ints[i / kLanes][i % kLanes]);
  return bytes;
}

template <class Narrow>
SURI_INLINE Ints widen(const Narrow* from) {
  return Ints{from[0], from[1], from[2], from[3]};
}

SURI_INLINE Floats load_floats(const Half* from) {
  Floats floats;
  for (int i = 0; i < kLanes; ++i) floats[i] = from[i].value();
  return floats;
}

SURI_INLINE void store_halves(Half* to, Floats x) {
  for (int i = 0; i < kLanes; ++i) to[i] = Half::from(x[i]);
}

}  // namespace suri::cpu::SURI_ISA
