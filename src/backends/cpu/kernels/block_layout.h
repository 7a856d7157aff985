#pragma once

// The compute layout of a format that stores each weight's code, derived from its `Geometry`.

#include "backends/cpu/kernels/planes.h"

namespace suri::cpu::SURI_ISA {

/// One block's codes for a strip, in as many bits as each has.
template <const Geometry& G>
class BitCodes {
 public:
  template <class Plain>
  SURI_INLINE void set(const std::array<Plain, kStripRows>& rows) {
    for (int i = 0; i < kChunks * kParts; ++i) {
      const int chunk = i / kParts;
      chunks_[chunk][i % kParts].set(interleave_rows(i % kParts, [&](int row) SURI_INLINE_LAMBDA {
        return &rows[row].codes[chunk * kChunkColumns];
      }));
    }
  }

  struct Reader {
    SURI_INLINE Bytes codes(int chunk, int step, int part) const {
      return packed.chunks_[chunk][part].get(step);
    }

    const BitCodes& packed;
  };

 private:
  static constexpr int kChunks = G.values / kChunkColumns;

  std::array<std::array<Planes<G.bits, kChunkSteps>, kParts>, kChunks> chunks_;
};

/// The same for codes of 0 to 2, five steps to a vector. A byte is a fraction of 256 whose digits
/// in base three are the codes, and tripling it brings up the next. Its top bit is flipped, which
/// tripling keeps, since only signed bytes are compared in one instruction.
template <const Geometry& G>
class TritCodes {
  static constexpr int kDigits = 5;
  static constexpr int kSteps = G.values / kQuad;
  static constexpr int kVectors = ceil_div(kSteps, kDigits);

 public:
  template <class Plain>
  void set(const std::array<Plain, kStripRows>& rows) {
    for (int part = 0; part < kParts; ++part) {
      std::array<Shorts, kVectors> numbers{};  // two bytes in each; none passes 242
      for (int chunk = 0; chunk < kSteps / kChunkSteps; ++chunk) {
        const auto steps = interleave_rows(part, [&](int row) SURI_INLINE_LAMBDA {
          return &rows[row].codes[chunk * kChunkColumns];
        });
        for (int i = 0, step = chunk * kChunkSteps; i < kChunkSteps; ++i, ++step) {
          constexpr std::array<uint16_t, kDigits> kWorth = {81, 27, 9, 3, 1};
          numbers[step / kDigits] += as<Shorts>(steps[i]) * kWorth[step % kDigits];
        }
      }
      const auto fraction = [](Shorts number) { return (number * 256 + 242) / 243; };
      for (int i = 0; i < kVectors; ++i) {
        store(&fractions_[part][i],
              (fraction(numbers[i] & 0xFF) | fraction(numbers[i] >> 8) << 8) ^ 0x8080);
      }
    }
  }

  class Reader {
   public:
    SURI_INLINE explicit Reader(const TritCodes& packed) {
#pragma GCC unroll 1
      for (int part = 0; part < kParts; ++part) {
        for (int i = 0; i < kVectors; ++i) {
          auto fraction = load<Bytes>(&packed.fractions_[part][i]);
          SURI_UNROLL
          for (int digit = 0; digit < kDigits; ++digit) {
            codes_[part][i * kDigits + digit] = -(passes(fraction, 1) + passes(fraction, 2));
            Bytes twice = fraction + fraction;
            pin(twice);  // or this becomes a product, which bytes lack
            fraction += twice;
          }
        }
      }
    }

    SURI_INLINE Bytes codes(int chunk, int step, int part) const {
      return codes_[part][chunk * kChunkSteps + step];
    }

   private:
    /// -1 where the fraction is more than so many thirds.
    SURI_INLINE static Bytes passes(Bytes fraction, int thirds) {
      const auto mark = static_cast<int8_t>(256 * thirds / 3 - 128);
      return as<Bytes>(as<SignedBytes>(fraction) > mark);
    }

    std::array<std::array<Bytes, kVectors * kDigits>, kParts> codes_;
  };

 private:
  std::array<std::array<std::array<uint8_t, sizeof(Bytes)>, kVectors>, kParts> fractions_;
};

/// One block of each of a strip's rows. `CodebookBlock` has the same members.
template <class Block>
class PlainBlock {
  static constexpr Geometry kGeometry = Block::kGeometry;
  static constexpr bool kHasScales = kGeometry.scale_bits > 0;
  /// A part's vectors of scales, and of scales and mins together.
  static constexpr int kScaleQuads = kGeometry.groups() / kQuad;
  static constexpr int kFactorQuads = kScaleQuads * (kGeometry.has_min ? 2 : 1);

  using Plain = typename Block::Plain;
  using Scale = std::conditional_t<kGeometry.has_group_d, Float8, decltype(Plain::d)>;
  using FactorPlanes = Planes<kHasScales ? kGeometry.scale_bits : 8, kParts * kFactorQuads>;
  using Codes = std::conditional_t<kGeometry.has_trits, TritCodes<Block::kGeometry>,
                                   BitCodes<Block::kGeometry>>;

 public:
  /// What `set` takes for each row.
  using Row = Plain;
  static void read(const Block& block, Row& row) { block.unpack(row); }

  void set(const std::array<Row, kStripRows>& rows) {
    for (int row = 0; row < kStripRows; ++row) {
      const auto scales = as<std::array<Scale, kDCount>>(rows[row].d);
      for (int i = 0; i < kDCount; ++i) d[i][row] = scales[i];
      if constexpr (kGeometry.has_min) dmin[row] = rows[row].dmin;
    }
    if constexpr (kHasScales) {
      std::array<Ints, kParts * kFactorQuads> quads;
      for (int row = 0; row < kStripRows; ++row) {
        SURI_UNROLL
        for (int quad = 0; quad < kFactorQuads; ++quad) {
          const auto& numbers = quad < kScaleQuads ? rows[row].scales : rows[row].mins;
          quads[row / kLanes * kFactorQuads + quad][row % kLanes] =
              load<int32_t>(&numbers[quad % kScaleQuads * kQuad]);
        }
      }
      factors.set(quads);
    }
    codes.set(rows);
  }

  /// The integer scales, or the mins, of four groups.
  SURI_INLINE Bytes scales(int quad, int part) const {
    return factors.get(part * kFactorQuads + quad);
  }
  SURI_INLINE Bytes mins(int quad, int part) const { return scales(kScaleQuads + quad, part); }

  /// Gives `codes(chunk, step, part)`, after whatever is best done for the whole block.
  struct Reader : Codes::Reader {
    SURI_INLINE explicit Reader(const PlainBlock& block) : Codes::Reader{block.codes} {}
  };

  static constexpr int kDCount = kGeometry.has_group_d ? kGeometry.groups() : 1;
  std::array<std::array<Scale, kStripRows>, kDCount> d;
  [[no_unique_address]] OnlyIf<kGeometry.has_min, std::array<Half, kStripRows>> dmin;
  [[no_unique_address]] OnlyIf<kHasScales, FactorPlanes> factors;
  Codes codes;
};

}  // namespace suri::cpu::SURI_ISA
