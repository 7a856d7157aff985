#pragma once

// A panel of a quantized strip, unpacked for its tiles of tokens, and the one float formula that
// joins its blocks. Within a block every sum is an exact integer, so any tile on any processor
// agrees.

#include "backends/cpu/kernels/block_layout.h"
#include "backends/cpu/kernels/codebook_layout.h"
#include "backends/cpu/kernels/integer_input.h"

namespace suri::cpu::SURI_ISA {

/// A block's scales and mins, ready to multiply by.
template <Shape S>
struct Factors {
  std::array<std::array<Floats, kParts>, S.has_group_d ? S.groups() : 1> d;
  std::array<Floats, kParts> dmin;  // negated
  std::array<std::array<ByteProduct::Run, kParts>, S.groups()> scales;
  std::array<std::array<Shorts, kParts>, S.groups() / 2> mins;  // of two groups in each lane

  /// Adds to `sum` one part's integer total for a block of `input`, and its mins' share. Where each
  /// group has its own `d`, the total is that of `group`.
  SURI_INLINE Floats add(Floats sum, Ints total, const PanelInput<S>& input, int block, int group,
                         int part) const {
    const Floats step = splat(input.d[block]);
    sum = multiply_add(to_floats(total), d[group][part] * step, sum);
    if constexpr (S.has_min && S.has_scales) {
      Ints shares{};
      constexpr int kPairs = S.groups() / 2;
      SURI_UNROLL
      for (int pair = 0; pair < kPairs; ++pair) {
        shares = add_pairs(shares, mins[pair][part], splat_word<Shorts>(&input.sums[2 * pair]));
        pin(shares);
      }
      return multiply_add(to_floats(shares), dmin[part] * step, sum);
    } else if constexpr (S.has_min) {
      return multiply_add(dmin[part], splat(input.sums[block]), sum);
    }
    return sum;
  }
};

template <Shape S>
struct UnpackedBlock {
  Factors<S> factors;
  std::array<std::array<std::array<Bytes, kParts>, kChunkSteps>, S.chunks()> operands;
};

/// One panel of a strip, as its tiles go over it in turn.
template <Shape S>
struct Pass {
  const void* packed;
  UnpackedBlock<S>* unpacked;
  int blocks;
  // These move on with each tile. Each asks for its share of the next panel, so that memory is
  // read evenly and never waited for.
  const PanelInput<S>* inputs;
  float* sums;  // [token][row]
  const std::byte* ahead;
  size_t ahead_step;  // for each chunk and token

  /// For one chunk, in a tile of that many tokens.
  SURI_INLINE void prefetch_share(int tokens) {
    const size_t share = tokens * ahead_step;
#pragma GCC unroll 1
    for (size_t at = 0; at < share; at += kCacheLine) __builtin_prefetch(ahead + at);
    ahead += share;
  }

  SURI_INLINE void move_past(const Pass& tile, int tokens) {
    inputs += tokens;
    sums += tokens * kStripRows;
    ahead = tile.ahead;
  }
};

/// How this instruction set holds a format, and unpacks it.
template <class Block>
struct Format {
  static constexpr Geometry kGeometry = Block::kGeometry;
  static constexpr int kLift = ByteProduct::lift(kGeometry);
  static constexpr Shape kShape = {.values = kGeometry.values,
                                   .group = kGeometry.group,
                                   .has_scales = kGeometry.scale_bits > 0,
                                   .has_min = kGeometry.has_min,
                                   .has_group_d = kGeometry.has_group_d,
                                   .run_steps = ByteProduct::run_steps(kGeometry),
                                   .has_starts = kLift != 0,
                                   .passes_sign = ByteProduct::passes_sign(kGeometry)};

  using Packed =
      std::conditional_t<kGeometry.has_codebook, CodebookBlock<Block>, PlainBlock<Block>>;
  static constexpr int kChunks = kShape.chunks();
  static constexpr int kGroups = kShape.groups();
  /// A chunk's share of its block.
  static constexpr size_t kChunkBytes = sizeof(Packed) / kChunks;
  /// Codes that are not plain bits take several times as long to unpack as to multiply.
  static constexpr bool kIsCompressed = kGeometry.has_codebook || kGeometry.has_trits;
  /// Unpacking a panel takes about as long as multiplying it by this many tokens.
  static constexpr int kUnpackCost = kIsCompressed ? 3 : 1;

  SURI_INLINE static const Packed& packed(const Pass<kShape>& pass, int block) {
    return static_cast<const Packed*>(pass.packed)[block];
  }

  /// Codes to what the byte product takes.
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

  SURI_INLINE static void expand(const Packed& block, Factors<kShape>& factors) {
    SURI_UNROLL
    for (int part = 0; part < kParts; ++part) {
      SURI_UNROLL
      for (int i = 0; i < Packed::kDCount; ++i) {
        factors.d[i][part] = load_floats(&block.d[i][part * kLanes]) * kGeometry.unit;
      }
      if constexpr (kShape.has_min) factors.dmin[part] = -load_floats(&block.dmin[part * kLanes]);
      if constexpr (kShape.has_scales) {
        SURI_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          const int quad = group / kQuad;
          const int byte = group % kQuad;
          factors.scales[group][part] =
              ByteProduct::scale(block.scales(quad, part), byte, kGeometry.scale_zero);
          if constexpr (kShape.has_min) {
            if (group % 2 != 0) continue;
            factors.mins[group / 2][part] = pick_bytes(block.mins(quad, part), byte, byte + 1);
          }
        }
      }
    }
  }

  [[gnu::noinline]] static void unpack(Pass<kShape>& shared) {
    Pass<kShape> pass = shared;  // a copy cannot alias the stores
    for (int block = 0; block < pass.blocks; ++block) {
      UnpackedBlock<kShape>& unpacked = pass.unpacked[block];
      expand(packed(pass, block), unpacked.factors);
      const typename Packed::Reader reader(packed(pass, block));
#pragma GCC unroll 1
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        pass.prefetch_share(kUnpackCost);
        SURI_UNROLL
        for (int i = 0; i < kChunkSteps * kParts; ++i) {
          const int step = i % kChunkSteps;
          const int part = i / kChunkSteps;
          unpacked.operands[chunk][step][part] = operand(reader.codes(chunk, step, part));
        }
      }
    }
    shared.ahead = pass.ahead;
  }
};

}  // namespace suri::cpu::SURI_ISA
