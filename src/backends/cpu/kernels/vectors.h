#pragma once

// Vector helpers for every instruction set. The includer defines SURI_ISA, the namespace of that
// set's kernels, and SURI_VECTOR_BYTES, the size of its registers: 16, 32 or 64.

#include "backends/cpu/kernels/prelude.h"

namespace suri::cpu::SURI_ISA {

// One register, seen several ways. Sums of shorts wrap, so they are mostly unsigned.
using Floats = float __attribute__((vector_size(SURI_VECTOR_BYTES)));
using Ints = int32_t __attribute__((vector_size(SURI_VECTOR_BYTES)));
using Words = uint32_t __attribute__((vector_size(SURI_VECTOR_BYTES)));
using Longs = uint64_t __attribute__((vector_size(SURI_VECTOR_BYTES)));
using Shorts = uint16_t __attribute__((vector_size(SURI_VECTOR_BYTES)));
using SignedShorts = int16_t __attribute__((vector_size(SURI_VECTOR_BYTES)));
using Bytes = uint8_t __attribute__((vector_size(SURI_VECTOR_BYTES)));
using SignedBytes = int8_t __attribute__((vector_size(SURI_VECTOR_BYTES)));
template <class Entry>
using VectorOf = std::conditional_t<sizeof(Entry) == sizeof(uint32_t), Words, Longs>;

inline constexpr int kLanes = sizeof(Floats) / sizeof(float);
/// Two vectors or more, so that each input that is loaded serves two products.
inline constexpr int kStripRows = std::max(16, 2 * kLanes);
/// A part of a strip is the rows that one vector spans.
inline constexpr int kParts = kStripRows / kLanes;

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

SURI_INLINE Floats splat(float x) { return x - Floats{}; }

/// Up to `kLanes` floats; the other lanes get `fill`. Tails thus use the arithmetic of the body.
SURI_INLINE Floats load_some(const float* from, int count, float fill = 0) {
  if (count >= kLanes) return load<Floats>(from);
  Floats vector = splat(fill);
  for (int i = 0; i < count; ++i) vector[i] = from[i];
  return vector;
}

SURI_INLINE void store_some(float* to, int count, Floats vector) {
  if (count >= kLanes) return store(to, vector);
  for (int i = 0; i < count; ++i) to[i] = vector[i];
}

/// Calls `visit(first, lanes)` for each vector's worth of `count` floats. For all but a tail, the
/// compiler knows that `lanes` is `kLanes`.
template <class Visit>
SURI_INLINE void for_vectors(int count, const Visit& visit) {
  int first = 0;
  for (; first + kLanes <= count; first += kLanes) visit(first, kLanes);
  if (first < count) visit(first, count - first);
}

/// Four bytes in every lane.
template <class Vector>
SURI_INLINE Vector splat_word(const void* from) {
  return as<Vector>(Ints{} + load<int32_t>(from));
}

SURI_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

/// Lane `i` gets lane `Pick(i)` of `a` and `b` laid end to end.
template <int (*Pick)(int), class Vector, int... Lane>
SURI_INLINE Vector shuffle(Vector a, Vector b, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, Pick(Lane)...);
}

template <int (*Pick)(int), class Vector>
SURI_INLINE Vector shuffle(Vector a, Vector b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes>());
}

template <int Distance>
constexpr int partner_lane(int lane) {
  return lane ^ Distance;
}

/// Exchanges neighbouring runs of `Distance` lanes.
template <int Distance, class Vector>
SURI_INLINE Vector swap_lanes(Vector x) {
  return shuffle<partner_lane<Distance>>(x, x);
}

/// Gives each lane the combination of its aligned run of `Lanes` lanes, in a fixed order.
template <int Lanes, class Vector, class Combine>
SURI_INLINE Vector combine_lanes(Vector x, Combine combine) {
  if constexpr (Lanes > 1) {
    return combine_lanes<Lanes / 2>(combine(x, swap_lanes<Lanes / 2>(x)), combine);
  }
  return x;
}

template <class Vector, class Combine>
SURI_INLINE auto reduce(Vector x, Combine combine) {
  return combine_lanes<kLanes>(x, combine)[0];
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

/// A sum of floats whose order is the same for every width of vector. Term `i` joins running sum
/// `i % 16`, and those are then folded in halves.
/// `add(sum, first, lanes)` returns `sum` with a vector's worth of the `count` terms added.
template <class AddTerms>
SURI_INLINE float ordered_sum(int count, const AddTerms& add) {
  constexpr int kSums = 16;
  constexpr int kVectors = kSums / kLanes;
  std::array<Floats, kVectors> sums{};
  int first = 0;
  for (; first + kSums <= count; first += kSums) {
    SURI_UNROLL
    for (int i = 0; i < kVectors; ++i) sums[i] = add(sums[i], first + i * kLanes, kLanes);
  }
  SURI_UNROLL
  for (int i = 0; i < kVectors; ++i, first += kLanes) {
    if (first < count) sums[i] = add(sums[i], first, count - first);
  }
  SURI_UNROLL
  for (int i = kVectors - 1; i > 0; --i) sums[i - std::bit_floor<unsigned>(i)] += sums[i];
  return reduce(sums[0], Add());
}

/// Takes runs of `Run` lanes from two vectors in turn, out of the first or the second half of each
/// four lanes or, for runs of four, of each eight. Every instruction set does that in one step.
template <int Run, int Half>
constexpr int interleaved_lane(int lane) {
  constexpr int kWithin = std::max(4, 2 * Run);
  const int run = lane % kWithin / Run;
  return run % 2 * kLanes + lane / kWithin * kWithin + Half * kWithin / 2 + run / 2 * Run +
         lane % Run;
}

/// The lanes that are transposed together. The widest vectors hold two such squares side by side.
inline constexpr int kSquareSide = std::min(kLanes, 8);

/// Fills each square's lanes from `address_for(its first lane)`.
template <class AddressFor>
SURI_INLINE Ints load_squares(const AddressFor& address_for) {
#if SURI_VECTOR_BYTES == 64
  using Side = int32_t __attribute__((vector_size(32)));
  return __builtin_shufflevector(load<Side>(address_for(0)), load<Side>(address_for(kSquareSide)),
                                 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#else
  return load<Ints>(address_for(0));
#endif
}

/// In each square, row `i`, lane `j` goes to row `j`, lane `i`.
template <int Run = 1>
SURI_INLINE void transpose(std::array<Ints, kSquareSide>& rows) {
  constexpr int kApart = Run < 4 ? 1 : 4;  // the two rows that a pair becomes
  std::array<Ints, kSquareSide> mixed;
  SURI_UNROLL
  for (int pair = 0; pair < kSquareSide / 2; ++pair) {
    const int from = pair / Run * 2 * Run + pair % Run;
    const int to = Run < 4 ? 2 * pair : pair;
    mixed[to] = shuffle<interleaved_lane<Run, 0>>(rows[from], rows[from + Run]);
    mixed[to + kApart] = shuffle<interleaved_lane<Run, 1>>(rows[from], rows[from + Run]);
  }
  rows = mixed;
  if constexpr (2 * Run < kSquareSide) transpose<2 * Run>(rows);
}

/// Indices that make a look-up give bytes `first` and `second` of each lane, as two shorts.
SURI_INLINE Bytes byte_picks(int first, int second) {
  constexpr auto kLaneStarts = [] {
    std::array<uint32_t, kLanes> starts{};
    for (int lane = 0; lane < kLanes; ++lane) starts[lane] = lane % 4 * 0x00040004;
    return starts;
  }();
  // An index with its top bit set gives zero.
  return as<Bytes>(as<Words>(kLaneStarts) + (0x80008000U | first | second << 16));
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
