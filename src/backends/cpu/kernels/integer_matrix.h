#pragma once

// The `MatrixKernels` of a quantized format.

#include "backends/cpu/kernels/lane_tile.h"

namespace suri::cpu::SURI_ISA {

template <class Block>
struct IntegerLayout {
  using Packed = typename Format<Block>::Packed;
  static constexpr Shape kShape = Format<Block>::kShape;
  static_assert(sizeof(Packed) == kStripRows * sizeof(Block), "repacking takes no more memory");

  static size_t strip_bytes(int columns) { return sizeof(Packed) * (columns / kShape.values); }

  [[gnu::flatten]] static void pack(const std::byte* rows, int row_count, int columns,
                                    std::byte* strip) {
    const int64_t blocks = columns / kShape.values;
    std::array<typename Packed::Row, kStripRows> read;
    for (int64_t block = 0; block < blocks; ++block) {
      for (int row = 0; row < kStripRows; ++row) {
        // Missing rows repeat the last one; their outputs fall in padding.
        const int64_t index = std::min(row, row_count - 1) * blocks + block;
        // The rows are read across, so ask in order for the strip that follows them.
        prefetch(rows, ((blocks + block) * kStripRows + row) * sizeof(Block), sizeof(Block));
        Packed::read(read_unaligned<Block>(rows, index), read[row]);
      }
      reinterpret_cast<Packed*>(strip)[block].set(read);
    }
  }

  static void read_row(const std::byte* strip, int columns, int row, float* values) {
    const int own_part = row / kLanes;
    const auto take_lane = [&](auto& numbers, int quad, Bytes vector) SURI_INLINE_LAMBDA {
      store<int32_t>(&numbers[quad * kQuad], as<Ints>(vector)[row % kLanes]);
    };
    const auto* block = reinterpret_cast<const Packed*>(strip);
    for (int column = 0; column < columns; column += kShape.values, ++block) {
      typename Block::Plain plain{};
      std::array<std::remove_cvref_t<decltype(block->d[0][0])>, Packed::kDCount> d;
      for (int i = 0; i < Packed::kDCount; ++i) d[i] = block->d[i][row];
      plain.d = as<decltype(plain.d)>(d);
      if constexpr (kShape.has_min) plain.dmin = block->dmin[row];
      if constexpr (kShape.has_scales) {
        for (int quad = 0; quad < kShape.groups() / kQuad; ++quad) {
          take_lane(plain.scales, quad, block->scales(quad, own_part));
          if constexpr (kShape.has_min) take_lane(plain.mins, quad, block->mins(quad, own_part));
        }
      }
      const typename Packed::Reader reader(*block);
      for (int step = 0; step < kShape.values / kQuad; ++step) {
        take_lane(plain.codes, step,
                  reader.codes(step / kChunkSteps, step % kChunkSteps, own_part));
      }
      decode_unpacked<Block>(plain, values + column);
    }
  }

  static void read_panel(const std::byte* strip, int columns, int first_row, int first_column,
                         WeightPanel& panel) {
    const int blocks = std::min(WeightPanel::kColumns, columns - first_column) / kShape.values;
    const auto* block = reinterpret_cast<const Packed*>(strip) + first_column / kShape.values;
    for (int index = 0; index < blocks; ++index, ++block) {
      read_steps(*block, first_row, kShape.has_group_d ? panel.scales[index] : panel.d[index]);
      const typename Packed::Reader reader(*block);
#pragma GCC unroll 1
      for (int lane = 0; lane < WeightPanel::kRows; lane += kLanes) {
        const int part = (first_row + lane) / kLanes;
        if constexpr (kShape.has_scales) {
          static_assert(kShape.values == WeightPanel::kColumns);
          for (int quad = 0; quad < kShape.groups() / kQuad; ++quad) {
            store(&panel.scales[quad][lane], block->scales(quad, part));
            if constexpr (kShape.has_min) store(&panel.mins[quad][lane], block->mins(quad, part));
          }
        }
        // A codebook's look-ups are slow to compile, and gain little from being unrolled.
        constexpr int kUnrolled = Format<Block>::kIsCompressed ? 1 : kChunkSteps;
        WeightPanel::Lanes* words = &panel.words[index * kShape.values / kQuad];
#pragma GCC unroll 1
        for (unsigned first = 0; first < kShape.values / kQuad; first += kUnrolled) {
          SURI_UNROLL
          for (int i = 0; i < kUnrolled; ++i) {
            const int step = kUnrolled == 1 ? static_cast<int>(first % kChunkSteps) : i;
            store(&words[first + i][lane], reader.codes(first / kChunkSteps, step, part));
          }
        }
      }
    }
  }

 private:
  /// Each row's `d`, or those of its groups, and any `dmin`.
  SURI_INLINE static void read_steps(const Packed& block, int first_row, WeightPanel::Lanes& out) {
    static_assert(Packed::kDCount == (kShape.has_group_d ? kQuad : 1));
    WeightPanel::Lanes lanes{};
    for (int row = 0; row < WeightPanel::kRows; ++row) {
      SURI_UNROLL
      for (int i = 0; i < Packed::kDCount; ++i) {
        lanes[row] |= uint32_t{block.d[i][first_row + row].bits} << (8 * i);
      }
      if constexpr (kShape.has_min) lanes[row] |= uint32_t{block.dmin[first_row + row].bits} << 16;
    }
    out = lanes;
  }
};

/// `Schedule` is an instruction set's order of inputs and of tiles.
template <class Block, template <class> class Schedule>
struct IntegerMatrix {
  using F = Format<Block>;
  using Packed = typename F::Packed;
  static constexpr Shape kShape = F::kShape;
  using Input = PanelInput<kShape>;

  static size_t input_bytes(int columns) {
    return sizeof(Input) * ceil_div(columns, kPanelColumns);
  }

  /// Inputs are laid out [panel][token], the order in which they are read.
  static void prepare(const float* x, int columns, int token, int tokens, std::byte* inputs) {
    Input* panel = reinterpret_cast<Input*>(inputs);
    for (int first = 0; first < columns; first += kPanelColumns, panel += tokens) {
      Schedule<F>::prepare(x + first, std::min(kPanelColumns, columns - first), token, tokens,
                           panel);
    }
  }

  static void multiply(const std::byte* strip, int columns, const std::byte* prepared, int tokens,
                       float* sums) {
    const int blocks = columns / kShape.values;
    const int shares = tokens + (Schedule<F>::unpacks_first(tokens) ? F::kUnpackCost : 0);
    std::fill_n(sums, tokens * kStripRows, 0.0F);
    std::array<UnpackedBlock<kShape>, kShape.panel_blocks()> panel;
    Pass<kShape> pass{.unpacked = panel.data(),
                      .inputs = reinterpret_cast<const Input*>(prepared),
                      .ahead_step = ceil_div<size_t>(F::kChunkBytes, shares)};
    for (int first = 0; first < blocks; first += kShape.panel_blocks()) {
      pass.packed = strip + sizeof(Packed) * first;
      pass.blocks = std::min(kShape.panel_blocks(), blocks - first);
      pass.sums = sums;
      pass.ahead = strip + sizeof(Packed) * (first + pass.blocks);
      Schedule<F>::multiply(pass, tokens);
    }
  }
};

}  // namespace suri::cpu::SURI_ISA
