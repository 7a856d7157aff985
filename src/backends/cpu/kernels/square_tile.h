#pragma once

// A tile for Arm's i8mm, whose one instruction multiplies eight columns of two tokens by those of
// two rows. A vector of sums is then a square: [first token, second token][first row, second row].
//
// Strips are NEON's. Inputs and the unpacked panel have their own order.

#include "backends/cpu/kernels/lane_tile.h"

namespace suri::cpu::SURI_ISA {

/// The columns of one instruction.
inline constexpr int kSquareColumns = 8;

/// Two neighbouring tokens share their arrays of levels, in which they alternate every
/// `kSquareColumns` columns. This is where those of both lie, from `column` on.
template <class Input>
SURI_INLINE auto* paired_levels(Input* pair, int column) {
  constexpr int kHalf = kPanelColumns / 2;
  return &pair[column / kHalf].levels[2 * (column % kHalf)];
}

template <Shape S, int Pairs>
class SquareTile {
 public:
  [[gnu::noinline]] static void multiply(Pass<S>& shared) {
    Pass<S> pass = shared;  // a copy cannot alias the stores
    const int blocks = S.panel_blocks() == 1 ? 1 : pass.blocks;
    for (int block = 0; block < blocks; ++block) {
#pragma GCC unroll 1
      for (int part = 0; part < kParts; part += kTileParts) {
        Squares totals{};
#pragma GCC unroll 1
        for (int chunk = 0; chunk < kChunks; ++chunk) {
          pass.prefetch_share(2 * Pairs * kTileParts / kParts);
          multiply_chunk(pass, block, chunk, part, totals);
        }
        if constexpr (!S.has_group_d) add_totals(pass, block, 0, part, totals);
      }
    }
    shared.move_past(pass, 2 * Pairs);
  }

 private:
  static constexpr int kChunks = S.chunks();
  /// The registers hold half a strip. A part's four rows are two vectors of weights.
  static constexpr int kTileParts = 2;
  static constexpr int kRowPairs = 2 * kTileParts;
  using Squares = std::array<Ints, Pairs * kRowPairs>;

  SURI_INLINE static void multiply_chunk(const Pass<S>& pass, int block, int chunk, int part,
                                         Squares& totals) {
    const UnpackedBlock<S>& unpacked = pass.unpacked[block];
    const int8_t* levels = paired_levels(pass.inputs, block * S.values + chunk * kChunkColumns);
    Squares runs;
    SURI_UNROLL
    for (int column = 0; column < kChunkColumns; column += kSquareColumns) {
      const int group = chunk * (kChunkColumns / S.group) + column / S.group;
      const bool ends_group = (column + kSquareColumns) % S.group == 0;
      std::array<Bytes, kRowPairs> weights;
      SURI_UNROLL
      for (int i = 0; i < kRowPairs; ++i) {
        weights[i] = unpacked.operands[chunk][column / kQuad + i % 2][part + i / 2];
      }
      SURI_UNROLL
      for (int i = 0; i < Pairs * kRowPairs; ++i) {
        const auto x =
            load<int8x16_t>(levels + i / kRowPairs * 2 * sizeof(PanelInput<S>) + 2 * column);
        if (column % S.group == 0) runs[i] = Ints{};
        runs[i] = vmmlaq_s32(runs[i], x, as<int8x16_t>(weights[i % kRowPairs]));
        pin(runs[i]);
      }
      if (!ends_group) continue;
      SURI_UNROLL
      for (int rows = 0; rows < kRowPairs; ++rows) {
        Ints scales = Ints{} + 1;
        if constexpr (S.has_scales) {
          const auto four = as<int64x2_t>(unpacked.factors.scales[group][part + rows / 2]);
          scales = as<Ints>(vdupq_n_s64(four[rows % 2]));
        }
        SURI_UNROLL
        for (int i = rows; i < Pairs * kRowPairs; i += kRowPairs) totals[i] += runs[i] * scales;
      }
      if constexpr (S.has_group_d) {
        add_totals(pass, block, group, part, totals);
        totals = {};
      }
    }
  }

  SURI_INLINE static void add_totals(const Pass<S>& pass, int block, int group, int first_part,
                                     const Squares& totals) {
    SURI_UNROLL
    for (int i = 0; i < 2 * Pairs * kTileParts; ++i) {
      const int token = i / kTileParts;
      const int part = first_part + i % kTileParts;
      const Ints* squares = &totals[token / 2 * kRowPairs + i % kTileParts * 2];
      const Ints total = token % 2 == 0 ? shuffle<interleaved_lane<2, 0>>(squares[0], squares[1])
                                        : shuffle<interleaved_lane<2, 1>>(squares[0], squares[1]);
      float* sum = pass.sums + token * kStripRows + part * kLanes;
      store(sum, pass.unpacked[block].factors.add(load<Floats>(sum), total, pass.inputs[token],
                                                  block, group, part));
    }
  }
};

template <class F>
class SquareSchedule {
  static constexpr Shape kShape = F::kShape;
  using Input = PanelInput<kShape>;
  using Lanes = LaneSchedule<F>;

 public:
  static bool unpacks_first(int tokens) {
    return paired(tokens) > 0 || Lanes::unpacks_first(tokens);
  }

  static void prepare(const float* x, int columns, int token, int tokens, Input* inputs) {
    const int lone = tokens - paired(tokens);
    if (token < lone) return Lanes::prepare(x, columns, token, tokens, inputs);
    Input own{};
    own.quantize(x, columns, F::kLift);
    inputs[token].d = own.d;
    if constexpr (kShape.has_min) inputs[token].sums = own.sums;
    const int side = (token - lone) % 2;
    for (int column = 0; column < columns; column += kSquareColumns) {
      std::memcpy(paired_levels(inputs + token - side, column) + side * kSquareColumns,
                  &own.levels[column], kSquareColumns);
    }
  }

  static void multiply(Pass<kShape>& pass, int tokens) {
    int left = paired(tokens);
    if (left == 0) return Lanes::multiply(pass, tokens);
    F::unpack(pass);
    if (left < tokens) LaneTile<kShape, 1, FromPanel<kShape>>::multiply(pass);
    pair_rows(pass);
    for (; left >= 6 && left != 8; left -= 6) SquareTile<kShape, 3>::multiply(pass);
    for (; left > 0; left -= 4) SquareTile<kShape, 2>::multiply(pass);
  }

 private:
  /// The last so many tokens go in pairs. Fewer than four would not repay reordering the panel.
  static int paired(int tokens) { return tokens < 4 ? 0 : tokens / 2 * 2; }

  /// Two steps of four rows become eight columns of the first two rows, and of the last two.
  static void pair_rows(const Pass<kShape>& pass) {
    for (int block = 0; block < pass.blocks; ++block) {
      for (auto& steps : pass.unpacked[block].operands) {
        SURI_UNROLL
        for (int i = 0; i < kChunkSteps / 2 * kParts; ++i) {
          Bytes& first = steps[i / kParts * 2][i % kParts];
          Bytes& second = steps[i / kParts * 2 + 1][i % kParts];
          const auto a = as<Ints>(first);
          const auto b = as<Ints>(second);
          first = as<Bytes>(shuffle<interleaved_lane<1, 0>>(a, b));
          second = as<Bytes>(shuffle<interleaved_lane<1, 1>>(a, b));
        }
      }
    }
  }
};

}  // namespace suri::cpu::SURI_ISA
