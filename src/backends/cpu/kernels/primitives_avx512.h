#pragma once

// The primitives of primitives_portable.h, with AVX-512 and its VNNI.

#include <immintrin.h>

#define SURI_ISA avx512
#define SURI_VECTOR_BYTES 64
#include "backends/cpu/kernels/vectors.h"

namespace suri::cpu::SURI_ISA {

inline constexpr const char* kName = "AVX-512";
inline constexpr int kRegisters = 32;
inline constexpr int kIntegerTile = 6;
inline constexpr int kFloatTile = 12;

template <class Vector>
SURI_INLINE void pin(Vector& x) {
  asm("" : "+v"(x));
}

SURI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

SURI_INLINE Floats larger_or_second(Floats a, Floats b) { return _mm512_max_ps(a, b); }

inline constexpr bool kUnsignedWeights = true;

/// Adds to each int the products of its lane's four weights with the four levels of step `step`.
SURI_INLINE Ints add_quads(Ints sums, Bytes weights, const int8_t* levels, int step) {
  return as<Ints>(_mm512_dpbusd_epi32(as<__m512i>(sums), as<__m512i>(weights),
                                      splat_word<__m512i>(levels + 4 * step)));
}

SURI_INLINE Ints add_pairs(Ints sums, Shorts a, Shorts b) {
  return as<Ints>(_mm512_dpwssd_epi32(as<__m512i>(sums), as<__m512i>(a), as<__m512i>(b)));
}

SURI_INLINE Bytes negate_where(Bytes x, Bytes marks, int bit) {
  const __mmask64 negative =
      _mm512_test_epi8_mask(as<__m512i>(marks), _mm512_set1_epi8(static_cast<char>(1 << bit)));
  return as<Bytes>(_mm512_mask_sub_epi8(as<__m512i>(x), negative, __m512i{}, as<__m512i>(x)));
}

SURI_INLINE Bytes look_up(Bytes table, Bytes indices) {
  return as<Bytes>(_mm512_shuffle_epi8(as<__m512i>(table), as<__m512i>(indices)));
}

/// A broadcast under a mask is one load and one blend. Two chains of them halve the wait.
template <class Entry, class EntryOf>
SURI_INLINE Bytes gather(const EntryOf& entry_of) {
  constexpr int kHalf = sizeof(Bytes) / sizeof(Entry) / 2;
  __m256i low{};
  __m256i high{};
  SURI_UNROLL
  for (int i = 0; i < 2 * kHalf; ++i) {
    __m256i& half = i < kHalf ? low : high;
    const Entry entry = entry_of(i);
    const auto lane = static_cast<__mmask8>(1 << i % kHalf);
    if constexpr (sizeof(Entry) == sizeof(uint32_t)) {
      half = lane == 1 ? _mm256_set1_epi32(entry) : _mm256_mask_set1_epi32(half, lane, entry);
    } else {
      half = lane == 1 ? _mm256_set1_epi64x(entry) : _mm256_mask_set1_epi64(half, lane, entry);
    }
  }
  return as<Bytes>(_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1));
}

SURI_INLINE Shorts pick_bytes(Bytes x, int first, int second) {
  return as<Shorts>(look_up(x, byte_picks(first, second)));
}

SURI_INLINE Ints round_to_ints(Floats x) { return as<Ints>(_mm512_cvtps_epi32(x)); }

SURI_INLINE void store_bytes(int8_t* to, const std::array<Ints, 2>& ints) {
  store(to, _mm512_cvtsepi32_epi8(as<__m512i>(ints[0])));
  store(to + kLanes, _mm512_cvtsepi32_epi8(as<__m512i>(ints[1])));
}

SURI_INLINE Ints widen(const int8_t* from) {
  return as<Ints>(_mm512_cvtepi8_epi32(load<__m128i>(from)));
}

SURI_INLINE Ints widen(const uint8_t* from) {
  return as<Ints>(_mm512_cvtepu8_epi32(load<__m128i>(from)));
}

SURI_INLINE Ints widen(const uint16_t* from) {
  return as<Ints>(_mm512_cvtepu16_epi32(load<__m256i>(from)));
}

SURI_INLINE Floats load_floats(const Half* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }

SURI_INLINE void store_halves(Half* to, Floats x) {
  store(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace suri::cpu::SURI_ISA
