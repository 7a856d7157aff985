#pragma once

// Products with quantized strips. Within a block every sum is an exact integer, so any tiling
// agrees; blocks are then added as floats in ascending order.

#include "backends/cpu/kernels/integer_input.h"

namespace suri::cpu::SURI_ISA {

template <class Block>
class IntegerMatrix {
  using Packed = PackedBlock<Block>;
  using Input = PanelInput<Block>;
  using Product = ByteProduct<Block>;
  using Run = typename Product::Run;
  static constexpr Geometry kGeometry = Block::kGeometry;
  static constexpr int kChunks = Packed::kChunks;
  static constexpr int kGroups = kGeometry.groups();
  static constexpr bool kHasScales = Packed::kHasScales;
  static constexpr int kPanelBlocks = kPanelColumns / kGeometry.values;
  static constexpr int kRunSteps = Product::kRunSteps;
  /// A chunk's share of its block.
  static constexpr size_t kChunkBytes = sizeof(Packed) / kChunks;

  /// A block's scales and mins, ready to multiply by.
  struct Factors {
    std::array<Floats, kParts> d;
    std::array<Floats, kParts> dmin;  // negated
    std::array<std::array<Run, kParts>, kGroups> scales;
    std::array<std::array<Shorts, kParts>, kGroups / 2> mins;  // of two groups in each lane
  };

  struct UnpackedBlock {
    Factors factors;
    std::array<std::array<std::array<Bytes, kParts>, kChunkSteps>, kChunks> operands;
  };

  /// Where a tile of tokens gets its weights. The first tile unpacks them as it goes, which hides
  /// that work among the multiplications, and keeps them for the others.
  enum class Source { packed, packed_and_kept, unpacked };

  /// One panel of a strip, as its tiles go over it in turn.
  struct Pass {
    const Packed* packed;
    UnpackedBlock* unpacked;
    int blocks;
    // These move on with each tile. Each asks for its share of the next panel, so that memory is
    // read evenly and never waited for.
    const Input* inputs;
    float* sums;
    const std::byte* ahead;
    size_t ahead_step;  // for each chunk and token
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
      input.quantize(x, block % kPanelBlocks);
    }
  }

  static void multiply(const std::byte* strip, int columns, const std::byte* prepared, int tokens,
                       float* sums) {
    const int blocks = columns / kGeometry.values;
    std::fill_n(sums, tokens * kStripRows, 0.0F);
    std::array<UnpackedBlock, kPanelBlocks> panel;
    Pass pass{.packed = reinterpret_cast<const Packed*>(strip),
              .unpacked = panel.data(),
              .inputs = reinterpret_cast<const Input*>(prepared),
              .ahead_step = ceil_div<size_t>(kChunkBytes, tokens)};
    for (int first = 0; first < blocks; first += kPanelBlocks, pass.packed += kPanelBlocks) {
      pass.blocks = std::min(kPanelBlocks, blocks - first);
      pass.sums = sums;
      pass.ahead = reinterpret_cast<const std::byte*>(pass.packed) + sizeof(Packed) * pass.blocks;
      multiply_panel(pass, tokens);
    }
  }

 private:
  SURI_INLINE static void multiply_panel(Pass& pass, int tokens) {
    if constexpr (kIntegerTile == 1 || kGeometry.has_codebook) {
      // Codebook strips hold whole bytes already, so nothing is gained by keeping them.
      for (; tokens >= kIntegerTile; tokens -= kIntegerTile) {
        multiply_tile<kIntegerTile, Source::packed>(pass);
      }
      for (; tokens > 0; --tokens) multiply_tile<1, Source::packed>(pass);
    } else {
      if (tokens % kIntegerTile == 1) {
        multiply_tile<1, Source::packed>(pass);
        if (--tokens == 0) return;
      }
      tokens -= multiply_first_tile<kIntegerTile>(pass, tokens);
      for (; tokens > 0; tokens -= kIntegerTile)
        multiply_tile<kIntegerTile, Source::unpacked>(pass);
    }
  }

  /// Takes as many tokens as leave whole tiles, and returns their number.
  template <int Tokens>
  SURI_INLINE static int multiply_first_tile(Pass& pass, int tokens) {
    if constexpr (Tokens > 2) {
      if ((tokens - Tokens) % kIntegerTile != 0)
        return multiply_first_tile<Tokens - 1>(pass, tokens);
    }
    multiply_tile<Tokens, Source::packed_and_kept>(pass);
    return Tokens;
  }

  template <int Tokens, Source From>
  [[gnu::noinline]] static void multiply_tile(Pass& shared) {
    Pass pass = shared;  // a copy cannot alias the stores
    const int blocks = kPanelBlocks == 1 ? 1 : pass.blocks;
    for (int block = 0; block < blocks; ++block) {
      Factors own;
      Factors& factors = From == Source::packed ? own : pass.unpacked[block].factors;
      if constexpr (From != Source::unpacked) expand(pass.packed[block], factors);
      std::array<Ints, Tokens * kParts> totals{};
#pragma GCC unroll 1
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        // A later tile has at most two thirds of the tokens.
        prefetch(pass.ahead, 0, From == Source::unpacked ? kChunkBytes * 2 / 3 : kChunkBytes);
        pass.ahead += Tokens * pass.ahead_step;
        multiply_chunk<Tokens, From>(pass, factors, block, chunk, totals);
      }
      add_block<Tokens>(pass, factors, block, totals);
    }
    shared.inputs = pass.inputs + Tokens;
    shared.sums = pass.sums + Tokens * kStripRows;
    shared.ahead = pass.ahead;
  }

  /// Codes to what the byte product takes.
  SURI_INLINE static Bytes operand(Bytes codes) {
    if constexpr (kGeometry.has_table) {
      static constexpr auto kTable = [] {
        std::array<uint8_t, sizeof(Bytes)> table{};
        for (size_t i = 0; i < table.size(); ++i)
          table[i] = kGeometry.table[i % 16] + Product::kLift;
        return table;
      }();
      return look_up(load<Bytes>(kTable.data()), codes);
    }
    return codes + static_cast<uint8_t>(Product::kLift - kGeometry.zero);
  }

  SURI_INLINE static void expand(const Packed& block, Factors& factors) {
    SURI_UNROLL
    for (int part = 0; part < kParts; ++part) {
      factors.d[part] = load_floats(&block.d[part * kLanes]) * kGeometry.unit;
      if constexpr (kGeometry.has_min)
        factors.dmin[part] = -load_floats(&block.dmin[part * kLanes]);
      if constexpr (kHasScales) {
        SURI_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          const int quad = part * Packed::kFactorQuads + group / kQuad;
          const int byte = group % kQuad;
          factors.scales[group][part] = Product::scale(block.factors.get(quad), byte);
          if (kGeometry.has_min && group % 2 == 0) {
            factors.mins[group / 2][part] =
                pick_bytes(block.factors.get(quad + Packed::kScaleQuads), byte, byte + 1);
          }
        }
      }
    }
  }

  template <Source From>
  SURI_INLINE static Bytes operands_of(const Pass& pass, int block, int chunk, int step, int part) {
    Bytes& kept = pass.unpacked[block].operands[chunk][step][part];
    Bytes operands =
        From == Source::unpacked ? kept : operand(pass.packed[block].chunks[chunk][part].get(step));
    if constexpr (From == Source::packed_and_kept) kept = operands;
    pin(operands);
    return operands;
  }

  template <int Tokens, Source From>
  SURI_INLINE static void multiply_chunk(const Pass& pass, const Factors& factors, int block,
                                         int chunk, std::array<Ints, Tokens * kParts>& totals) {
    const int64_t panel_chunk = block * kChunks + chunk;
    std::array<Run, Tokens * kParts> runs;
    SURI_UNROLL
    for (int step = 0; step < kChunkSteps; ++step) {
      std::array<Bytes, kParts> weights;
      SURI_UNROLL
      for (int part = 0; part < kParts; ++part) {
        weights[part] = operands_of<From>(pass, block, chunk, step, part);
      }
      const int group = chunk * (kChunkColumns / kGeometry.group) + step * kQuad / kGeometry.group;
      SURI_UNROLL
      for (int i = 0; i < Tokens * kParts; ++i) {
        const Input& input = pass.inputs[i / kParts];
        const int part = i % kParts;
        if (step % kRunSteps == 0) {
          runs[i] = Run{};
          if constexpr (Product::kLift != 0) {
            runs[i] = splat_word<Run>(
                &input.starts[panel_chunk * (kChunkSteps / kRunSteps) + step / kRunSteps]);
          }
        }
        runs[i] =
            Product::add(runs[i], weights[part], &input.levels[panel_chunk * kChunkColumns], step);
        pin(runs[i]);
        if ((step + 1) % kRunSteps == 0) {
          totals[i] +=
              Product::close(runs[i], kHasScales ? factors.scales[group][part] : Run{} + 1);
          if constexpr (kRunSteps == 1) pin(totals[i]);
        }
      }
    }
  }

  /// Adds a block's integer totals, and its mins' share, to the float sums.
  template <int Tokens>
  SURI_INLINE static void add_block(const Pass& pass, const Factors& factors, int block,
                                    const std::array<Ints, Tokens * kParts>& totals) {
    SURI_UNROLL
    for (int token = 0; token < Tokens; ++token) {
      const Input& input = pass.inputs[token];
      const Floats d = splat(input.d[block]);
      std::array<Floats, kParts> sums;
      SURI_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const int i = token * kParts + part;
        Floats& sum = sums[part];
        sum = multiply_add(to_floats(totals[i]), factors.d[part] * d,
                           load<Floats>(pass.sums + i * kLanes));
        if constexpr (kGeometry.has_min && kHasScales) {
          Ints mins{};
          SURI_UNROLL
          for (int pair = 0; pair < kGroups / 2; ++pair) {
            mins += dot_pairs(factors.mins[pair][part], splat_word<Shorts>(&input.sums[2 * pair]));
          }
          sum = multiply_add(to_floats(mins), factors.dmin[part] * d, sum);
        } else if constexpr (kGeometry.has_min) {
          sum = multiply_add(factors.dmin[part], splat(input.sums[block]), sum);
        }
      }
      SURI_UNROLL
      for (int part = 0; part < kParts; ++part) {
        store(pass.sums + token * kStripRows + part * kLanes, sums[part]);
      }
    }
  }
};

}  // namespace suri::cpu::SURI_ISA
