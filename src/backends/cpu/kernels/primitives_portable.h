#pragma once

// The primitives in plain C++, which also says what each one means.

#define SURI_ISA portable
#define SURI_VECTOR_BYTES 16
#include "backends/cpu/kernels/vectors.h"

namespace suri::cpu::SURI_ISA {

inline constexpr const char* kName = "portable";
inline constexpr int kRegisters = 16;
/// The tokens that share one pass over a strip, as the registers allow.
inline constexpr int kIntegerTile = 1;
inline constexpr int kFloatTile = 2;

/// Stops the compiler from reordering the sum that `x` holds, which would spill registers.
template <class Vector>
SURI_INLINE void pin(Vector& /*x*/) {}

/// a * b + c, rounded once. Without the instruction it is not `std::fma`, which MinGW gets wrong.
inline float fuse(float a, float b, float c) {
#if defined(__aarch64__) || defined(__FMA__)
  return std::fma(a, b, c);
#else
  const double product = static_cast<double>(a) * b;
  const double sum = product + c;
  const double from_c = sum - product;
  const double lost = (product - (sum - from_c)) + (c - from_c);
  // Of the two doubles around an inexact sum, the odd one is never halfway between two floats.
  auto bits = std::bit_cast<int64_t>(sum);
  if (std::isfinite(sum) && lost != 0 && bits % 2 == 0) bits += (lost > 0) == (sum > 0) ? 1 : -1;
  return static_cast<float>(std::bit_cast<double>(bits));
#endif
}

SURI_INLINE Floats fuse_each(Floats a, Floats b, Floats c) {
  return Floats{fuse(a[0], b[0], c[0]), fuse(a[1], b[1], c[1]), fuse(a[2], b[2], c[2]),
                fuse(a[3], b[3], c[3])};
}

/// Inlined for a rare case, this would be half of the kernels' code and of their time to compile.
/// It is static so that the compiler knows which registers a call leaves alone.
[[gnu::noinline, maybe_unused]] static Floats fuse_each_rarely(Floats a, Floats b, Floats c) {
  return fuse_each(a, b, c);
}

/// a * b + c, rounded once.
SURI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__aarch64__) || defined(__FMA__)
  return fuse_each(a, b, c);
#else
  // Without the instruction, `fuse_each` is slow. The product of floats is exact in a double,
  // and rounding the sum twice does harm only if it first lands halfway between two floats.
  using Doubles = double __attribute__((vector_size(2 * sizeof(Floats))));
  const auto doubles = [](Floats x) { return __builtin_convertvector(x, Doubles); };
  const Doubles sums = doubles(a) * doubles(b) + doubles(c);
  const auto rounded = __builtin_convertvector(sums, Floats);
  const auto words = as<std::array<Ints, 2> >(sums);
  const Ints lost = __builtin_shufflevector(words[0], words[1], 0, 2, 4, 6) & 0x1FFFFFFF;
  // A subnormal float has its halfway points elsewhere.
  const Ints size = as<Ints>(rounded) & 0x7FFFFFFF;
  const auto doubts = as<Longs>((lost == 0x10000000) | ((size > 0) & (size <= 0x00800000)));
  if ((doubts[0] | doubts[1]) != 0) [[unlikely]]
    return fuse_each_rarely(a, b, c);
  return rounded;
#endif
}

/// `b` if either is NaN.
SURI_INLINE Floats larger_or_second(Floats a, Floats b) { return a > b ? a : b; }

/// Each short is the sum of two neighbouring products of an unsigned `a` and a signed `b`. Callers
/// keep that within a short.
SURI_INLINE Shorts dot_pairs(Bytes a, Bytes b) {
  const auto low = as<Shorts>(as<SignedShorts>(as<Shorts>(b) << 8) >> 8);
  const auto high = as<Shorts>(as<SignedShorts>(b) >> 8);
  return (as<Shorts>(a) & 0xFF) * low + (as<Shorts>(a) >> 8) * high;
}

/// Adds to each int two neighbouring products of signed shorts.
SURI_INLINE Ints add_pairs(Ints sums, Shorts a, Shorts b) {
  return sums + (as<Ints>(a) << 16 >> 16) * (as<Ints>(b) << 16 >> 16) +
         (as<Ints>(a) >> 16) * (as<Ints>(b) >> 16);
}

/// `x`, negated where the signed `sign` is negative. Where `sign` is zero it may be either or zero.
SURI_INLINE Bytes with_sign(Bytes x, Bytes sign) {
  const Bytes negative = -as<Bytes>((as<Shorts>(sign) >> 7) & 0x0101);
  return (x ^ negative) - negative;
}

SURI_INLINE Bytes magnitude(Bytes x) { return with_sign(x, x); }

/// `x`, negated where `marks` has bit `bit` set.
SURI_INLINE Bytes negate_where(Bytes x, Bytes marks, int bit) {
  return with_sign(x, as<Bytes>(as<Shorts>(marks) << (7 - bit)));
}

/// table[index], for indices below 16. `table` repeats every 16 bytes.
SURI_INLINE Bytes look_up(Bytes table, Bytes indices) {
  Bytes found;
  for (size_t i = 0; i < sizeof found; ++i) found[i] = table[indices[i]];
  return found;
}

/// `entry_of(0)`, `entry_of(1)` and so on, which have four or eight bytes each.
template <class Entry, class EntryOf>
SURI_INLINE Bytes gather(const EntryOf& entry_of) {
  VectorOf<Entry> entries{};
  SURI_UNROLL
  for (int i = 0; i < int{sizeof(Bytes) / sizeof(Entry)}; ++i) entries[i] = entry_of(i);
  return as<Bytes>(entries);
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

/// 32 ints that fit in signed bytes.
SURI_INLINE void store_bytes(int8_t* to, const std::array<Ints, 8>& ints) {
  for (int i = 0; i < 8 * kLanes; ++i) to[i] = static_cast<int8_t>(ints[i / kLanes][i % kLanes]);
}

template <class Narrow>
SURI_INLINE Ints widen(const Narrow* from) {
  return Ints{from[0], from[1], from[2], from[3]};
}

/// As `Half::value`.
SURI_INLINE Floats load_floats(const Half* from) {
  using Halves = uint16_t __attribute__((vector_size(sizeof(Half) * kLanes)));
  const auto bits = __builtin_convertvector(load<Halves>(from), Ints);
  const Ints shifted = (bits & 0x7FFF) << 13;
  const Ints special = (shifted >= 0x0F800000) & 0x7F800000;
  return as<Floats>(as<Ints>(as<Floats>(shifted) * 0x1p112F) | special | (bits & 0x8000) << 16);
}

SURI_INLINE void store_halves(Half* to, Floats x) {
  for (int i = 0; i < kLanes; ++i) to[i] = Half::from(x[i]);
}

}  // namespace suri::cpu::SURI_ISA
