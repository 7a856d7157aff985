#pragma once

// The primitives of primitives_portable.h, with AVX2, FMA and F16C. With SURI_AVX_VNNI defined, the
// products of bytes are those of AVX-VNNI.

#include <immintrin.h>

#if defined(SURI_AVX_VNNI)
#define SURI_ISA avx_vnni
#else
#define SURI_ISA avx2
#endif
#define SURI_VECTOR_BYTES 32
#include "backends/cpu/kernels/vectors.h"

namespace suri::cpu::SURI_ISA {

inline constexpr int kRegisters = 16;
inline constexpr int kFloatTile = 6;

template <class Vector>
SURI_INLINE void pin(Vector& x) {
  asm("" : "+x"(x));
}

SURI_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

SURI_INLINE Floats larger_or_second(Floats a, Floats b) { return _mm256_max_ps(a, b); }

#if defined(SURI_AVX_VNNI)

inline constexpr const char* kName = "AVX-VNNI";
/// Twelve sums hide the instruction's latency of five cycles.
inline constexpr int kIntegerTile = 6;
inline constexpr bool kUnsignedWeights = true;

SURI_INLINE Ints add_quads(Ints sums, Bytes weights, const int8_t* levels, int step) {
  return as<Ints>(_mm256_dpbusd_avx_epi32(as<__m256i>(sums), as<__m256i>(weights),
                                          splat_word<__m256i>(levels + 4 * step)));
}

SURI_INLINE Ints add_pairs(Ints sums, Shorts a, Shorts b) {
  return as<Ints>(_mm256_dpwssd_avx_epi32(as<__m256i>(sums), as<__m256i>(a), as<__m256i>(b)));
}

#else

inline constexpr const char* kName = "AVX2";
inline constexpr int kIntegerTile = 4;

SURI_INLINE Shorts dot_pairs(Bytes a, Bytes b) {
  return as<Shorts>(_mm256_maddubs_epi16(as<__m256i>(a), as<__m256i>(b)));
}

SURI_INLINE Ints add_pairs(Ints sums, Shorts a, Shorts b) {
  return sums + as<Ints>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
}

#endif

SURI_INLINE Bytes with_sign(Bytes x, Bytes sign) {
  return as<Bytes>(_mm256_sign_epi8(as<__m256i>(x), as<__m256i>(sign)));
}

SURI_INLINE Bytes magnitude(Bytes x) { return as<Bytes>(_mm256_abs_epi8(as<__m256i>(x))); }

SURI_INLINE Bytes negate_where(Bytes x, Bytes marks, int bit) {
  return with_sign(x, as<Bytes>(as<Shorts>(marks) << (7 - bit)) | 1);
}

SURI_INLINE Bytes look_up(Bytes table, Bytes indices) {
  return as<Bytes>(_mm256_shuffle_epi8(as<__m256i>(table), as<__m256i>(indices)));
}

/// Broadcasts and blends, which are quicker than inserts or the gather instruction on most cores.
template <class Entry, int First = 0, int Count = sizeof(Bytes) / sizeof(Entry), class EntryOf>
SURI_INLINE Bytes gather(const EntryOf& entry_of) {
  if constexpr (Count == 1) {
    auto all = as<Bytes>(VectorOf<Entry>{} + entry_of(First));
    pin(all);
    return all;
  } else {
    constexpr int kHalf = Count / 2;
    constexpr int kWords = sizeof(Entry) / 4;
    constexpr int kSecondHalf = ((1 << (kHalf * kWords)) - 1) << ((First + kHalf) * kWords);
    const auto first = as<__m256i>(gather<Entry, First, kHalf>(entry_of));
    const auto second = as<__m256i>(gather<Entry, First + kHalf, kHalf>(entry_of));
    return as<Bytes>(_mm256_blend_epi32(first, second, kSecondHalf));
  }
}

SURI_INLINE Shorts pick_bytes(Bytes x, int first, int second) {
  return as<Shorts>(look_up(x, byte_picks(first, second)));
}

SURI_INLINE Ints round_to_ints(Floats x) { return as<Ints>(_mm256_cvtps_epi32(x)); }

SURI_INLINE void store_bytes(int8_t* to, const std::array<Ints, 4>& ints) {
  const __m256i low = _mm256_packs_epi32(as<__m256i>(ints[0]), as<__m256i>(ints[1]));
  const __m256i high = _mm256_packs_epi32(as<__m256i>(ints[2]), as<__m256i>(ints[3]));
  // Packing works within each 128 bits, which leaves the words interleaved.
  const auto words = as<Ints>(_mm256_packs_epi16(low, high));
  store(to, __builtin_shufflevector(words, words, 0, 4, 1, 5, 2, 6, 3, 7));
}

SURI_INLINE Ints widen(const int8_t* from) {
  return as<Ints>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(from))));
}

SURI_INLINE Ints widen(const uint8_t* from) {
  return as<Ints>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(from))));
}

SURI_INLINE Ints widen(const uint16_t* from) {
  return as<Ints>(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

SURI_INLINE Floats load_floats(const Half* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}

SURI_INLINE void store_halves(Half* to, Floats x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace suri::cpu::SURI_ISA
