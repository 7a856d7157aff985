#pragma once

// Products with quantized strips. A token's input is quantized to bytes in blocks as long as the
// format's. Within a block every sum is an exact integer, so any tiling agrees; blocks are then
// added as floats in ascending order.

#include "backends/cpu/kernels/float_matrix.h"
#include "backends/cpu/kernels/integer_layout.h"

namespace suri::cpu::SURI_ISA {

template <class Block>
class IntegerMatrix {
  using Packed = PackedBlock<Block>;
  static constexpr Geometry kGeometry = Block::kGeometry;
  static constexpr int kChunks = Packed::kChunks;
  static constexpr int kGroups = kGeometry.groups();
  static constexpr bool kHasScales = Packed::kHasScales;

  /// A panel is the columns of a strip that are unpacked once for all tokens.
  static constexpr int kPanelColumns = 256;
  static constexpr int kPanelBlocks = kPanelColumns / kGeometry.values;

  // The byte product takes unsigned weights, and saturates a pair of products at 16 bits. Levels
  // that span at most 128 are lifted to start from zero. Wider ones give their sign to the input.
  static constexpr int kLargestInput = 127;
  static constexpr bool kSigned = kGeometry.max_level() - kGeometry.min_level() > 128;
  static constexpr int kLift = kSigned ? 0 : -kGeometry.min_level();

  /// A run is the steps that are summed in 16 bits. The sum starts from minus the lift's share and
  /// may wrap on the way, so only the true total has to fit.
  static constexpr int kRunSteps = std::min<int>(
      kGeometry.group / kQuad,
      std::bit_floor<unsigned>(
          INT16_MAX /
          (2 * kLargestInput * std::max(kGeometry.max_level(), -kGeometry.min_level()))));
  static constexpr int kChunkRuns = kChunkSteps / kRunSteps;

  /// One token's input for one panel.
  struct alignas(32) Input {
    std::array<int8_t, kPanelColumns> levels;
    std::array<float, kPanelBlocks> d;
    /// Each run's two starting sums.
    [[no_unique_address]] OnlyIf<kLift != 0, std::array<int32_t, kPanelColumns / kQuad / kRunSteps>>
        starts;
    /// What the mins multiply: the sum of each group's levels, or without scales of its values.
    [[no_unique_address]] OnlyIf<
        kGeometry.has_min,
        std::array<std::conditional_t<kHasScales, int16_t, float>, kPanelColumns / kGeometry.group>>
        sums;
  };

  /// A block's scales and mins, ready to multiply by.
  struct Factors {
    std::array<Floats, kHalves> d;
    std::array<Floats, kHalves> dmin;                           // negated
    std::array<std::array<Shorts, kHalves>, kGroups> scales;    // twice in each lane
    std::array<std::array<Shorts, kHalves>, kGroups / 2> mins;  // of two groups in each lane
  };

  struct UnpackedBlock {
    Factors factors;
    std::array<Chunk<8>, kChunks> chunks;
  };

 public:
  static size_t strip_bytes(int columns) { return sizeof(Packed) * (columns / kGeometry.values); }

  [[gnu::flatten]] static void pack(const std::byte* rows, int row_count, int columns,
                                    std::byte* strip) {
    const int64_t blocks = columns / kGeometry.values;
    std::array<typename Block::Plain, kStripRows> plain;
    for (int64_t block = 0; block < blocks; ++block) {
      for (int row = 0; row < kStripRows; ++row) {
        // Missing rows repeat the last one; their outputs fall in padding.
        const int64_t index = std::min(row, row_count - 1) * blocks + block;
        // The rows are read across, so ask in order for the strip that follows them.
        prefetch(rows, ((blocks + block) * kStripRows + row) * sizeof(Block), sizeof(Block));
        read_unaligned<Block>(rows, index).unpack(plain[row]);
      }
      reinterpret_cast<Packed*>(strip)[block].set(plain);
    }
  }

  static void read_row(const std::byte* strip, int columns, int row, float* values) {
    const auto* block = reinterpret_cast<const Packed*>(strip);
    for (int column = 0; column < columns; column += kGeometry.values, ++block) {
      decode_unpacked<Block>(block->get(row), values + column);
    }
  }

  static size_t input_bytes(int columns) {
    return sizeof(Input) * ceil_div(columns, kPanelColumns);
  }

  /// Inputs are laid out [panel][token], the order in which they are read.
  static void prepare(const float* x, int columns, int token, int tokens, std::byte* inputs) {
    for (int block = 0; block < columns / kGeometry.values; ++block, x += kGeometry.values) {
      Input& input = reinterpret_cast<Input*>(inputs)[block / kPanelBlocks * tokens + token];
      quantize(x, block % kPanelBlocks, input);
    }
  }

  static void multiply(const std::byte* strip, int columns, const std::byte* prepared, int tokens,
                       float* sums) {
    const auto* packed = reinterpret_cast<const Packed*>(strip);
    const auto* inputs = reinterpret_cast<const Input*>(prepared);
    const int blocks = columns / kGeometry.values;
    if (tokens == 1) return multiply_one(packed, blocks, inputs, sums);

    std::fill_n(sums, tokens * kStripRows, 0.0F);
    std::array<UnpackedBlock, kPanelBlocks> panel;
    for (int first = 0; first < blocks; first += kPanelBlocks, inputs += tokens) {
      const int count = std::min(kPanelBlocks, blocks - first);
      for (int block = 0; block < count; ++block) unpack(packed[first + block], panel[block]);
      int token = 0;
      for (; token + kIntegerTile <= tokens; token += kIntegerTile) {
        multiply_panel<kIntegerTile>(panel.data(), count, inputs + token,
                                     sums + token * kStripRows);
      }
      for (; token < tokens; ++token) {
        multiply_panel<1>(panel.data(), count, inputs + token, sums + token * kStripRows);
      }
    }
  }

 private:
  SURI_INLINE static void quantize(const float* x, int block, Input& input) {
    // As integers, magnitudes keep their order and NaN is the largest, so it reaches the output.
    Ints largest{};
    for (int i = 0; i < kGeometry.values; i += kLanes) {
      largest = Larger()(largest, as<Ints>(absolute(load<Floats>(x + i))));
    }
    const float d = as<float>(reduce(largest, Larger())) / kLargestInput;
    const float inverse = d >= std::numeric_limits<float>::min() ? 1 / d : 0;
    input.d[block] = d;

    for (int chunk = block * kChunks; chunk < (block + 1) * kChunks; ++chunk, x += kChunkColumns) {
      std::array<Ints, 4> rounded;
      SURI_UNROLL
      for (int i = 0; i < 4; ++i)
        rounded[i] = round_to_ints(load<Floats>(x + i * kLanes) * inverse);
      const Bytes levels = narrow(rounded);
      store(&input.levels[chunk * kChunkColumns], levels);
      if constexpr (kLift != 0) {
        const auto starts =
            as<Ints>(-sum_lanes<kRunSteps>(dot_pairs(Bytes{} + uint8_t{kLift}, levels)));
        SURI_UNROLL
        for (int run = 0; run < kChunkRuns; ++run) {
          input.starts[chunk * kChunkRuns + run] = starts[run * kRunSteps];
        }
      }
      if constexpr (kGeometry.has_min) {
        constexpr int kGroupSteps = kGeometry.group / kQuad;
        const Ints sums =
            dot_pairs(sum_lanes<kGroupSteps>(dot_pairs(Bytes{} + 1, levels)), Shorts{} + 1);
        SURI_UNROLL
        for (int step = 0; step < kChunkSteps; step += kGroupSteps) {
          auto& sum = input.sums[(chunk * kChunkSteps + step) / kGroupSteps];
          if constexpr (kHasScales) {
            sum = static_cast<int16_t>(sums[step]);
          } else {
            sum = d * static_cast<float>(sums[step]);
          }
        }
      }
    }
  }

  /// Gives each lane the two sums over its aligned run of `Lanes` lanes.
  template <int Lanes>
  SURI_INLINE static Shorts sum_lanes(Shorts x) {
    if constexpr (Lanes > 1) {
      constexpr int kFlip = Lanes / 2;
      const auto lanes = as<Ints>(x);
      return sum_lanes<kFlip>(x + as<Shorts>(__builtin_shufflevector(
                                      lanes, lanes, kFlip, 1 ^ kFlip, 2 ^ kFlip, 3 ^ kFlip,
                                      4 ^ kFlip, 5 ^ kFlip, 6 ^ kFlip, 7 ^ kFlip)));
    }
    return x;
  }

  /// Codes to what the byte product takes: lifted levels, or signed ones.
  SURI_INLINE static Bytes operand(Bytes codes) {
    if constexpr (kGeometry.has_table) {
      static constexpr auto kTable = [] {
        std::array<uint8_t, sizeof(Bytes)> table{};
        for (size_t i = 0; i < table.size(); ++i) table[i] = kGeometry.table[i % 16] + kLift;
        return table;
      }();
      return look_up(load<Bytes>(kTable.data()), codes);
    }
    return codes + static_cast<uint8_t>(kLift - kGeometry.zero);
  }

  SURI_INLINE static void expand(const Packed& block, Factors& factors) {
    prefetch(&block, kPrefetchDistance, offsetof(Packed, chunks));
    SURI_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      factors.d[half] = load_floats(&block.d[half * kLanes]) * kGeometry.unit;
      if constexpr (kGeometry.has_min)
        factors.dmin[half] = -load_floats(&block.dmin[half * kLanes]);
      if constexpr (kHasScales) {
        SURI_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          const int quad = half * Packed::kFactorQuads + group / kQuad;
          const int byte = group % kQuad;
          factors.scales[group][half] = pick_bytes(block.factors.get(quad), byte, byte) -
                                        static_cast<uint16_t>(kGeometry.scale_zero);
          if (kGeometry.has_min && group % 2 == 0) {
            factors.mins[group / 2][half] =
                pick_bytes(block.factors.get(quad + Packed::kScaleQuads), byte, byte + 1);
          }
        }
      }
    }
  }

  SURI_INLINE static void unpack(const Packed& block, UnpackedBlock& out) {
    expand(block, out.factors);
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      prefetch(&block.chunks[chunk], 2 * kPrefetchDistance, sizeof block.chunks[chunk]);
      SURI_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        std::array<Ints, kChunkSteps> operands;
        SURI_UNROLL
        for (int step = 0; step < kChunkSteps; ++step) {
          operands[step] = as<Ints>(operand(block.chunks[chunk][half].get(step)));
        }
        out.chunks[chunk][half].set(operands);
      }
    }
  }

  /// Adds one block's share to the sums of `Tokens` tokens. The chunks hold operands if they are
  /// `Unpacked`, and otherwise codes that are on their way from memory.
  template <int Tokens, bool Unpacked, class Chunks>
  SURI_INLINE static void multiply_block(const Chunks& chunks, const Factors& factors,
                                         const Input* inputs, int block, float* sums) {
    constexpr int kTile = Tokens * kHalves;
    std::array<Ints, kTile> totals{};
#pragma GCC unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if constexpr (!Unpacked) prefetch(&chunks[chunk], kPrefetchDistance, sizeof chunks[chunk]);
      const int64_t panel_chunk = block * kChunks + chunk;
      std::array<Shorts, kTile> runs;
      SURI_UNROLL
      for (int step = 0; step < kChunkSteps; ++step) {
        std::array<Bytes, kHalves> weights;
        SURI_UNROLL
        for (int half = 0; half < kHalves; ++half) {
          weights[half] = chunks[chunk][half].get(step);
          if constexpr (!Unpacked) weights[half] = operand(weights[half]);
          pin(weights[half]);
        }
        const int group =
            chunk * (kChunkColumns / kGeometry.group) + step * kQuad / kGeometry.group;
        SURI_UNROLL
        for (int token = 0; token < Tokens; ++token) {
          const Input& input = inputs[token];
          const auto x =
              splat_word<Bytes>(&input.levels[panel_chunk * kChunkColumns + step * kQuad]);
          SURI_UNROLL
          for (int half = 0; half < kHalves; ++half) {
            Shorts& run = runs[token * kHalves + half];
            if (step % kRunSteps == 0) {
              run = Shorts{};
              if constexpr (kLift != 0) {
                run =
                    splat_word<Shorts>(&input.starts[panel_chunk * kChunkRuns + step / kRunSteps]);
              }
            }
            run += kSigned ? dot_pairs(magnitude(weights[half]), with_sign(x, weights[half]))
                           : dot_pairs(weights[half], x);
            pin(run);
            if ((step + 1) % kRunSteps == 0) {
              Ints& total = totals[token * kHalves + half];
              total += dot_pairs(run, kHasScales ? factors.scales[group][half] : Shorts{} + 1);
              if constexpr (kRunSteps == 1) pin(total);
            }
          }
        }
      }
    }

    SURI_UNROLL
    for (int i = 0; i < kTile; ++i) {
      const Input& input = inputs[i / kHalves];
      const int half = i % kHalves;
      const Floats d = splat(input.d[block]);
      Floats sum =
          multiply_add(to_floats(totals[i]), factors.d[half] * d, load<Floats>(sums + i * kLanes));
      if constexpr (kGeometry.has_min && kHasScales) {
        Ints mins{};
        SURI_UNROLL
        for (int pair = 0; pair < kGroups / 2; ++pair) {
          mins += dot_pairs(factors.mins[pair][half], splat_word<Shorts>(&input.sums[2 * pair]));
        }
        sum = multiply_add(to_floats(mins), factors.dmin[half] * d, sum);
      } else if constexpr (kGeometry.has_min) {
        sum = multiply_add(factors.dmin[half], splat(input.sums[block]), sum);
      }
      store(sums + i * kLanes, sum);
    }
  }

  template <int Tokens>
  [[gnu::noinline]] static void multiply_panel(const UnpackedBlock* panel, int blocks,
                                               const Input* inputs, float* sums) {
    if constexpr (kPanelBlocks == 1) blocks = 1;
    for (int block = 0; block < blocks; ++block) {
      multiply_block<Tokens, true>(panel[block].chunks, panel[block].factors, inputs, block, sums);
    }
  }

  /// One token is bound by memory, and gains nothing from a panel.
  [[gnu::noinline]] static void multiply_one(const Packed* packed, int blocks, const Input* inputs,
                                             float* sums) {
    std::array<float, kStripRows> totals{};
    for (int block = 0; block < blocks; ++block) {
      Factors factors;
      expand(packed[block], factors);
      multiply_block<1, false>(packed[block].chunks, factors, inputs + block / kPanelBlocks,
                               block % kPanelBlocks, totals.data());
    }
    std::copy(totals.begin(), totals.end(), sums);
  }
};

}  // namespace suri::cpu::SURI_ISA
