#pragma once

// The primitives of primitives_portable.h, with NEON and its dot products.

#include <arm_neon.h>

#define SURI_ISA neon
#define SURI_VECTOR_BYTES 16
#include "backends/cpu/kernels/vectors.h"

namespace suri::cpu::SURI_ISA {

inline constexpr const char* kName = "NEON";
inline constexpr int kRegisters = 32;
inline constexpr int kIntegerTile = 4;
inline constexpr int kFloatTile = 6;

template <class Vector>
SURI_INLINE void pin(Vector& x) {
  asm("" : "+w"(x));
}

SURI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

SURI_INLINE Floats larger_or_second(Floats a, Floats b) { return a > b ? a : b; }

inline constexpr bool kUnsignedWeights = false;

SURI_INLINE Ints add_quads(Ints sums, Bytes weights, const int8_t* levels, int step) {
  const auto x = as<int8x16_t>(weights);
  const auto y = load<int8x16_t>(levels + step / kLanes * sizeof(Bytes));
  const int lane = step % kLanes;
  // The lane is part of the instruction. Inlining makes it a constant.
  if (lane == 0) return vdotq_laneq_s32(sums, x, y, 0);
  if (lane == 1) return vdotq_laneq_s32(sums, x, y, 1);
  if (lane == 2) return vdotq_laneq_s32(sums, x, y, 2);
  return vdotq_laneq_s32(sums, x, y, 3);
}

SURI_INLINE Ints add_pairs(Ints sums, Shorts a, Shorts b) {
  const auto x = as<int16x8_t>(a);
  const auto y = as<int16x8_t>(b);
  return sums + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

SURI_INLINE Bytes negate_where(Bytes x, Bytes marks, int bit) {
  return vbslq_u8(vtstq_u8(marks, vdupq_n_u8(1 << bit)), -x, x);
}

SURI_INLINE Bytes look_up(Bytes table, Bytes indices) { return vqtbl1q_u8(table, indices); }

template <class Entry, class EntryOf>
SURI_INLINE Bytes gather(const EntryOf& entry_of) {
  VectorOf<Entry> entries{};
  SURI_UNROLL
  for (int i = 0; i < int{sizeof(Bytes) / sizeof(Entry)}; ++i) entries[i] = entry_of(i);
  return as<Bytes>(entries);
}

SURI_INLINE Shorts pick_bytes(Bytes x, int first, int second) {
  return as<Shorts>(look_up(x, byte_picks(first, second)));
}

SURI_INLINE Ints round_to_ints(Floats x) { return vcvtnq_s32_f32(x); }

SURI_INLINE void store_bytes(int8_t* to, const std::array<Ints, 8>& ints) {
  SURI_UNROLL
  for (int i = 0; i < 8; i += 4) {
    const int16x8_t low = vuzp1q_s16(as<int16x8_t>(ints[i]), as<int16x8_t>(ints[i + 1]));
    const int16x8_t high = vuzp1q_s16(as<int16x8_t>(ints[i + 2]), as<int16x8_t>(ints[i + 3]));
    store(to + i * kLanes, vuzp1q_u8(as<Bytes>(low), as<Bytes>(high)));
  }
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
