#pragma once

// The primitives of primitives_portable.h, with NEON and its dot products.

#include <arm_neon.h>

#define SURI_ISA neon
#define SURI_VECTOR_BYTES 16
#include "backends/cpu/kernels/vectors.h"

namespace suri::cpu::SURI_ISA {

inline constexpr const char* kName = "NEON";
inline constexpr int kIntegerTile = 4;
inline constexpr int kFloatTile = 6;

template <class Vector>
SURI_INLINE void pin(Vector& x) {
  asm("" : "+w"(x));
}

SURI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

SURI_INLINE Floats larger_or_second(Floats a, Floats b) { return a > b ? a : b; }

/// Adds to each int the products of its lane's four signed bytes with those in lane `lane` of `b`.
SURI_INLINE Ints add_quads(Ints sums, Bytes a, Bytes b, int lane) {
  const auto x = as<int8x16_t>(a);
  const auto y = as<int8x16_t>(b);
  // The lane is part of the instruction. Inlining makes it a constant.
  if (lane == 0) return vdotq_laneq_s32(sums, x, y, 0);
  if (lane == 1) return vdotq_laneq_s32(sums, x, y, 1);
  if (lane == 2) return vdotq_laneq_s32(sums, x, y, 2);
  return vdotq_laneq_s32(sums, x, y, 3);
}

SURI_INLINE Shorts dot_pairs(Bytes a, Bytes b) {
  const auto low = as<Shorts>(as<SignedShorts>(as<Shorts>(b) << 8) >> 8);
  const auto high = as<Shorts>(as<SignedShorts>(b) >> 8);
  return vmlaq_u16((as<Shorts>(a) & 0xFF) * low, as<Shorts>(a) >> 8, high);
}

SURI_INLINE Ints dot_pairs(Shorts a, Shorts b) {
  const auto x = as<int16x8_t>(a);
  const auto y = as<int16x8_t>(b);
  return vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

SURI_INLINE Bytes look_up(Bytes table, Bytes indices) { return vqtbl1q_u8(table, indices); }

SURI_INLINE Shorts pick_bytes(Bytes x, int first, int second) {
  constexpr int32_t kLane = 0x00040004;
  // An index beyond the vector gives zero.
  const auto picks = static_cast<int32_t>(0x80008000U | first | second << 16);
  return as<Shorts>(look_up(x, as<Bytes>(Ints{0, kLane, 2 * kLane, 3 * kLane} + picks)));
}

SURI_INLINE Ints round_to_ints(Floats x) { return vcvtnq_s32_f32(x); }

SURI_INLINE Bytes narrow(const std::array<Ints, 4>& ints) {
  const int16x8_t low = vuzp1q_s16(as<int16x8_t>(ints[0]), as<int16x8_t>(ints[1]));
  const int16x8_t high = vuzp1q_s16(as<int16x8_t>(ints[2]), as<int16x8_t>(ints[3]));
  return vuzp1q_u8(as<Bytes>(low), as<Bytes>(high));
}

SURI_INLINE Ints widen(const int8_t* from) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(from)))));
}

SURI_INLINE Ints widen(const uint8_t* from) {
  return as<Ints>(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<uint32_t>(from))))));
}

SURI_INLINE Ints widen(const uint16_t* from) { return as<Ints>(vmovl_u16(load<uint16x4_t>(from))); }

SURI_INLINE Floats load_floats(const Half* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }

SURI_INLINE void store_halves(Half* to, Floats x) { store(to, vcvt_f16_f32(x)); }

}  // namespace suri::cpu::SURI_ISA
