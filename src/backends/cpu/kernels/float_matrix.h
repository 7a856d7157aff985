#pragma once

// Products with F32, F16 and BF16 strips, laid out [column][row]. Each output is one chain of
// multiply-adds in ascending column order, whatever the tile.

#include "backends/cpu/kernels/math.h"

namespace suri::cpu::SURI_ISA {

/// A strip times some inputs, each of which has `kStripRows` sums.
template <class Element>
struct FloatProduct {
  const Element* strip;
  int columns;
  /// As many bytes as the strip has are asked for from here, to be read next.
  const void* ahead;
  const float* inputs;
  size_t input_stride;
  float* sums;
  size_t sum_stride;
  /// Set the sums, instead of adding to them.
  bool fresh = true;
};

/// How one column of a part is loaded, and its products with an input are added.
template <class Element>
struct Column {
  SURI_INLINE static Floats weights(const Element* from) { return load_floats(from); }

  SURI_INLINE static Floats add(Floats sums, Floats weights, const float* input) {
    return multiply_add(weights, splat(*input), sums);
  }
};

template <int Tokens, class Element>
[[gnu::noinline]] void multiply_float_tile(const FloatProduct<Element>& p, int first_token) {
  const float* inputs = p.inputs + first_token * p.input_stride;
  const auto sums_at = [&](int i) {
    return p.sums + (first_token + i / kParts) * p.sum_stride + i % kParts * kLanes;
  };
  std::array<Floats, Tokens * kParts> totals{};
  if (!p.fresh) {
    SURI_UNROLL
    for (int i = 0; i < Tokens * kParts; ++i) totals[i] = load<Floats>(sums_at(i));
  }
  const auto add_column = [&](int64_t column) SURI_INLINE_LAMBDA {
    std::array<Floats, kParts> weights;
    SURI_UNROLL
    for (int part = 0; part < kParts; ++part) {
      weights[part] = Column<Element>::weights(p.strip + column * kStripRows + part * kLanes);
    }
    SURI_UNROLL
    for (int i = 0; i < Tokens * kParts; ++i) {
      totals[i] = Column<Element>::add(totals[i], weights[i % kParts],
                                       &inputs[i / kParts * p.input_stride + column]);
      pin(totals[i]);
    }
  };
  constexpr int kColumnsAtOnce = 4;
  constexpr size_t kColumnBytes = kStripRows * sizeof(Element);
  int64_t column = 0;
  for (; column + kColumnsAtOnce <= p.columns; column += kColumnsAtOnce) {
    prefetch(p.ahead, column * kColumnBytes, kColumnsAtOnce * kColumnBytes);
    SURI_UNROLL
    for (int i = 0; i < kColumnsAtOnce; ++i) add_column(column + i);
  }
  for (; column < p.columns; ++column) add_column(column);
  SURI_UNROLL
  for (int i = 0; i < Tokens * kParts; ++i) store(sums_at(i), totals[i]);
}

template <int Tile = kFloatTile, class Element>
SURI_INLINE void multiply_floats(const FloatProduct<Element>& product, int tokens, int first = 0) {
  for (; first + Tile <= tokens; first += Tile) multiply_float_tile<Tile>(product, first);
  if constexpr (Tile > 1) multiply_floats<Tile - 1>(product, tokens, first);
}

/// A strip in which each row has `Run` columns together. Missing rows and columns are zeros.
template <class Element, int Run = 1>
struct FloatLayout {
  static size_t strip_bytes(int columns) {
    return sizeof(Element) * kStripRows * round_up(columns, Run);
  }

  static void pack(const std::byte* rows, int row_count, int columns, std::byte* strip) {
    auto* out = reinterpret_cast<Element*>(strip);
    if (row_count < kStripRows || columns % Run != 0) std::memset(strip, 0, strip_bytes(columns));
    constexpr int kColumnsAtOnce = 64;  // what is written stays in the first-level cache
    for (size_t first = 0; first < static_cast<size_t>(columns); first += kColumnsAtOnce) {
      const size_t last = std::min<size_t>(columns, first + kColumnsAtOnce);
      for (int64_t row = 0; row < row_count; ++row) {
        const std::byte* from = rows + sizeof(Element) * row * columns;
        size_t column = first;
        for (; column + Run <= last; column += Run) {
          std::memcpy(&out[column * kStripRows + row * Run], from + sizeof(Element) * column,
                      sizeof(Element) * Run);
        }
        for (; column < last; ++column) {
          out[place(row, column)] = read_unaligned<Element>(from, column);
        }
      }
    }
  }

  static void read_row(const std::byte* strip, int columns, int row, float* values) {
    for (int column = 0; column < columns; ++column) {
      const auto element = read_unaligned<Element>(strip, place(row, column));
      if constexpr (std::is_same_v<Element, float>) {
        values[column] = element;
      } else {
        values[column] = element.value();
      }
    }
  }

  static void read_panel(const std::byte* strip, int columns, int first_row, int first_column,
                         WeightPanel& panel) {
    using Bits = std::conditional_t<sizeof(Element) == 4, uint32_t,
                                    std::conditional_t<sizeof(Element) == 2, uint16_t, uint8_t>>;
    constexpr int kInWord = sizeof(uint32_t) / sizeof(Element);
    const int count = std::min(WeightPanel::kColumns, round_up(columns - first_column, 32));
    for (int word = 0; word < count / kInWord; ++word) {
      WeightPanel::Lanes lanes{};
      for (int i = 0; i < kInWord; ++i) {
        const int column = first_column + word * kInWord + i;
        if (column >= columns) break;
        const std::byte* first = strip + sizeof(Element) * place(first_row, column);
        for (int row = 0; row < WeightPanel::kRows; ++row) {
          lanes[row] |= uint32_t{load<Bits>(first + sizeof(Element) * Run * row)}
                        << (8 * sizeof(Element) * i);
        }
      }
      panel.words[word] = lanes;
    }
  }

 private:
  static size_t place(size_t row, size_t column) {
    return (column / Run * kStripRows + row) * Run + column % Run;
  }
};

/// In floats. The padding keeps the rows of a tile out of each other's cache sets.
inline size_t input_stride(int columns) { return padded_width(columns) + kCacheLineFloats; }

inline constexpr size_t kFloatPrefetchBytes = 128 * kStripRows;

template <class Element>
SURI_INLINE void multiply_strip(const std::byte* strip, int columns, const std::byte* inputs,
                                int tokens, float* sums) {
  multiply_floats(
      FloatProduct<Element>{reinterpret_cast<const Element*>(strip), columns,
                            strip + kFloatPrefetchBytes, reinterpret_cast<const float*>(inputs),
                            input_stride(columns), sums, kStripRows},
      tokens);
}

template <class Element>
struct FloatMatrix {
  static size_t input_bytes(int columns) { return sizeof(float) * input_stride(columns); }

  static void prepare(const float* x, int columns, int token, int /*tokens*/, std::byte* inputs) {
    std::memcpy(inputs + token * input_bytes(columns), x, sizeof(float) * columns);
  }

  static void multiply(const std::byte* strip, int columns, const std::byte* inputs, int tokens,
                       float* sums) {
    multiply_strip<Element>(strip, columns, inputs, tokens, sums);
  }
};

}  // namespace suri::cpu::SURI_ISA
