#pragma once

// Products with F32, F16 and BF16 strips, laid out [column][row]. Each output is one chain of
// multiply-adds in ascending column order, whatever the tile.

#include "backends/cpu/kernels/math.h"

namespace suri::cpu::SURI_ISA {

/// How far ahead of its reads a kernel asks for weights that come from memory.
inline constexpr size_t kPrefetchDistance = 2048;

/// Adds to, or with `fresh` sets, `kStripRows` sums for each of `Tokens` inputs.
template <class Element, int Tokens>
void multiply_float_tile(const Element* strip, int columns, const float* inputs,
                         size_t input_stride, bool fresh, float* sums, size_t sum_stride) {
  std::array<Floats, Tokens * kHalves> totals;
  SURI_UNROLL
  for (int i = 0; i < Tokens * kHalves; ++i) {
    totals[i] =
        fresh ? Floats{} : load<Floats>(sums + i / kHalves * sum_stride + i % kHalves * kLanes);
  }
  for (int column = 0; column < columns; ++column, strip += kStripRows) {
    prefetch(strip, kPrefetchDistance, 1);
    const std::array<Floats, kHalves> weights = {load_floats(strip), load_floats(strip + kLanes)};
    SURI_UNROLL
    for (int token = 0; token < Tokens; ++token) {
      const Floats x = splat(inputs[token * input_stride + column]);
      SURI_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        Floats& total = totals[token * kHalves + half];
        total = multiply_add(weights[half], x, total);
      }
    }
  }
  SURI_UNROLL
  for (int i = 0; i < Tokens * kHalves; ++i) {
    store(sums + i / kHalves * sum_stride + i % kHalves * kLanes, totals[i]);
  }
}

/// The same for any number of inputs.
template <class Element, int Tile = kFloatTile>
SURI_INLINE void multiply_floats(const Element* strip, int columns, const float* inputs,
                                 size_t input_stride, int tokens, bool fresh, float* sums,
                                 size_t sum_stride) {
  for (; tokens >= Tile; tokens -= Tile, inputs += Tile * input_stride, sums += Tile * sum_stride) {
    multiply_float_tile<Element, Tile>(strip, columns, inputs, input_stride, fresh, sums,
                                       sum_stride);
  }
  if constexpr (Tile > 1) {
    multiply_floats<Element, Tile - 1>(strip, columns, inputs, input_stride, tokens, fresh, sums,
                                       sum_stride);
  }
}

template <class Element>
struct FloatMatrix {
  static size_t strip_bytes(int columns) { return sizeof(Element) * kStripRows * columns; }

  static void pack(const std::byte* rows, int row_count, int columns, std::byte* strip) {
    auto* out = reinterpret_cast<Element*>(strip);
    if (row_count < kStripRows) std::memset(strip, 0, strip_bytes(columns));
    constexpr int kColumnsAtOnce = 64;  // what is written stays in the first-level cache
    for (int first = 0; first < columns; first += kColumnsAtOnce) {
      const int last = std::min(columns, first + kColumnsAtOnce);
      for (int64_t row = 0; row < row_count; ++row) {
        for (int64_t column = first; column < last; ++column) {
          out[column * kStripRows + row] = read_unaligned<Element>(rows, row * columns + column);
        }
      }
    }
  }

  static void read_row(const std::byte* strip, int columns, int row, float* values) {
    const auto* half = reinterpret_cast<const Element*>(strip) + row / kLanes * kLanes;
    for (int64_t column = 0; column < columns; ++column) {
      values[column] = load_floats(half + column * kStripRows)[row % kLanes];
    }
  }

  /// The padding keeps the rows of a tile out of each other's cache sets.
  static size_t input_stride(int columns) { return padded_width(columns) + kStripRows; }
  static size_t input_bytes(int columns) { return sizeof(float) * input_stride(columns); }

  static void prepare(const float* x, int columns, int token, int /*tokens*/, std::byte* inputs) {
    std::memcpy(inputs + token * input_bytes(columns), x, sizeof(float) * columns);
  }

  static void multiply(const std::byte* strip, int columns, const std::byte* inputs, int tokens,
                       float* sums) {
    multiply_floats(reinterpret_cast<const Element*>(strip), columns,
                    reinterpret_cast<const float*>(inputs), input_stride(columns), tokens, true,
                    sums, kStripRows);
  }
};

}  // namespace suri::cpu::SURI_ISA
