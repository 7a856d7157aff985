#pragma once

// The compute layout of the IQ1, IQ2 and IQ3 formats. It keeps their indices, so it is as small as
// the file. Everything but the look-ups themselves is laid out for whole vectors of rows.

#include "backends/cpu/kernels/planes.h"

namespace suri::cpu::SURI_ISA {

/// Word `Word` of each long, out of two vectors that take turns to hold two rows.
template <int Word>
constexpr int word_of_long(int lane) {
  return lane / 2 % 2 * kLanes + lane / 4 * 4 + lane % 2 * 2 + Word;
}

/// Turns indices into the codebook's entries. An instruction set may have a quicker way of its own.
template <class Block>
class EntryFinder {
 public:
  /// May replace all of a block's indices by whatever `find` would rather have.
  SURI_INLINE void resolve(std::span<uint16_t> /*indices*/) const {}

  /// Step `step` of an entry for each row of a part, given an index for each row of the strip.
  SURI_INLINE Bytes find(const uint16_t* indices, int step, int part) const {
    using Entry = std::remove_cvref_t<decltype(Block::kCodebook[0])>;
    // Loads are what limits this, so each one brings two indices.
    const auto entry_of = [&](int row) SURI_INLINE_LAMBDA {
      const auto pair = load<uint32_t>(indices + part * kLanes + row / 2 * 2);
      return Block::kCodebook[(pair >> (row % 2 * 16)) & 0xFFFF];
    };
    if constexpr (sizeof(Entry) == kQuad) {
      return gather<Entry>(entry_of);
    } else {
      // The compiler shares these between an entry's two steps.
      const auto two_of_four = [&](int first) SURI_INLINE_LAMBDA {
        return as<Floats>(gather<Entry>(
            [&](int i) SURI_INLINE_LAMBDA { return entry_of(i / 2 * 4 + i % 2 + first); }));
      };
      const Floats a = two_of_four(0);
      const Floats b = two_of_four(2);
      return as<Bytes>(step == 0 ? shuffle<word_of_long<0>>(a, b) : shuffle<word_of_long<1>>(a, b));
    }
  }
};

/// A list of indices of `Bits` bits: their low bytes, and planes of the rest.
template <int Bits, int Count>
class IndexList {
 public:
  using Whole = std::array<uint16_t, Count>;

  SURI_INLINE void set(const Whole& indices) {
    for (int batch = 0; batch < kBatches; ++batch) {
      std::array<Ints, kBatchVectors> high;
      SURI_UNROLL
      for (int i = 0; i < kBatchVectors; ++i) {
        const size_t first = (batch * kBatchVectors + i) * sizeof(Bytes);
        const auto even = load<Shorts>(&indices[first]);
        const auto odd = load<Shorts>(&indices[first + sizeof(Bytes) / 2]);
        store(&low_[first], (even & 0xFF) | odd << 8);
        high[i] = as<Ints>(even >> 8 | (odd & 0xFF00));
      }
      if constexpr (Bits > 8) high_[batch].set(high);
    }
  }

  SURI_INLINE void get(Whole& indices) const {
#pragma GCC unroll 1
    for (int batch = 0; batch < kBatches; ++batch) {
      SURI_UNROLL
      for (int i = 0; i < kBatchVectors; ++i) {
        const size_t first = (batch * kBatchVectors + i) * sizeof(Bytes);
        const auto low = load<Shorts>(&low_[first]);
        Shorts high{};
        if constexpr (Bits > 8) high = as<Shorts>(high_[batch].get(i));
        store(&indices[first], (low & 0xFF) | high << 8);
        store(&indices[first + sizeof(Bytes) / 2], low >> 8 | (high & 0xFF00));
      }
    }
  }

 private:
  static constexpr int kBatchVectors = 8;
  static constexpr int kBatches = Count / sizeof(Bytes) / kBatchVectors;

  // A vector's even bytes belong to the first half of its indices, and its odd bytes to the second.
  std::array<uint8_t, Count> low_;
  [[no_unique_address]] OnlyIf<(Bits > 8),
                               std::array<Planes<std::max(Bits - 8, 1), kBatchVectors>, kBatches>>
      high_;
};

/// One block of each of a strip's rows. `PlainBlock` says what the members mean.
template <class Block>
class CodebookBlock {
  static constexpr Geometry kGeometry = Block::kGeometry;
  static constexpr Marks kMarks = Block::kMarks;
  static constexpr bool kHasSigns = kMarks == Marks::signs || kMarks == Marks::even_signs;
  static constexpr int kChunks = kGeometry.values / kChunkColumns;
  static constexpr int kScaleQuads = kGeometry.groups() / kQuad;

  using Book = std::remove_cvref_t<decltype(Block::kCodebook)>;
  static constexpr int kEntrySteps = sizeof(typename Book::value_type) / kQuad;
  static constexpr int kEntries = kGeometry.values / kQuad / kEntrySteps;
  using Indices = IndexList<std::countr_zero(std::tuple_size_v<Book>), kEntries * kStripRows>;

  /// A part's marks, with a lane for each row of each chunk. Of signs, bit `step` of each byte is
  /// set if that weight is negative. Of moves, bit `31 - i` is set if entry `i` moves up.
  using PartMarks = std::array<Words, kChunks>;
  /// The signs that parity gives: the last of each eight.
  static constexpr uint32_t kImplied = 0xAA000000;
  /// With even signs, the last chunk's take the place of the others' implied ones. A group's move
  /// lies above its scale.
  static constexpr int kMarkVectors = kMarks == Marks::signs        ? kChunks
                                      : kMarks == Marks::even_signs ? kChunks - 1
                                                                    : 1;
  static constexpr int kScaleBits = kMarks == Marks::moves ? 3 : 4;

 public:
  using Row = typename Block::Fields;
  static void read(const Block& block, Row& row) { block.split(row); }

  void set(const std::array<Row, kStripRows>& rows) {
    typename Indices::Whole indices;
    std::array<Ints, kParts * kScaleQuads> quads;
    for (int row = 0; row < kStripRows; ++row) {
      d[0][row] = rows[row].d;
      SURI_UNROLL
      for (int i = 0; i < kEntries; ++i) indices[i * kStripRows + row] = rows[row].indices[i];
      SURI_UNROLL
      for (int quad = 0; quad < kScaleQuads; ++quad) {
        quads[row / kLanes * kScaleQuads + quad][row % kLanes] =
            load<int32_t>(&rows[row].halved_scales[quad * kQuad]);
      }
    }
    indices_.set(indices);
    for (int part = 0; part < kParts; ++part) {
      // Each lane has the four bytes of marks that the file gives a chunk.
      const auto marks = as<PartMarks>(
          interleave_rows(part, [&](int row) SURI_INLINE_LAMBDA { return &rows[row].marks[0]; }));
      if constexpr (kHasSigns) {
        set_signs(part, marks);
      } else if constexpr (kMarks == Marks::moves) {
        set_moves(part, marks);
      } else {
        for (int chunk = 0; chunk < kChunks; ++chunk) {
          quads[part * kScaleQuads + chunk / kQuad] |=
              as<Ints>((~marks[chunk] & 1) << (chunk % kQuad * 8 + 3));
        }
      }
    }
    halved_scales_.set(quads);
  }

  SURI_INLINE Bytes scales(int quad, int part) const {
    Bytes halved = halved_scales_.get(part * kScaleQuads + quad);
    if constexpr (kMarks == Marks::group_moves) halved &= 7;
    return halved + halved + 1;
  }

  class Reader {
   public:
    SURI_INLINE explicit Reader(const CodebookBlock& block) {
      block.indices_.get(indices_);
      finder_.resolve(indices_);
      SURI_UNROLL
      for (int part = 0; part < kParts; ++part) block.get_marks(part, marks_[part]);
    }

    SURI_INLINE Bytes codes(int chunk, int step, int part) const {
      const uint16_t* own = &indices_[indices_.size() / kChunks * chunk];
      const Bytes found =
          finder_.find(own + step / kEntrySteps * kStripRows, step % kEntrySteps, part);
      return marked(found, marks_[part][chunk], step);
    }

   private:
    std::array<PartMarks, kParts> marks_;
    [[no_unique_address]] EntryFinder<Block> finder_;
    alignas(kCacheLine) typename Indices::Whole indices_;  // [entry][row]
  };

  static constexpr int kDCount = 1;
  std::array<std::array<Half, kStripRows>, kDCount> d;

 private:
  SURI_INLINE static Bytes marked(Bytes found, Words mark, int step) {
    if constexpr (kHasSigns) {
      return negate_where(found, as<Bytes>(mark), step) + static_cast<uint8_t>(kGeometry.zero);
    }
    const int entry = kMarks == Marks::moves ? step / kEntrySteps : 0;
    return found + as<Bytes>((as<Ints>(mark << entry) >> 31) & 0x02020202);
  }

  /// How far down the implied bits of `chunk` move, to be their share of the last chunk's signs.
  static constexpr int guest_shift(int chunk) { return 25 - chunk / 2 * 8 - chunk % 2; }

  void set_signs(int part, const PartMarks& from_file) {
    PartMarks signs{};
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      SURI_UNROLL
      for (int step = 0; step < kChunkSteps; ++step) {
        // The product spreads four bits over four bytes.
        const Words four = (from_file[chunk] >> (kQuad * step)) & 15;
        signs[chunk] |= (four * 0x00204081 & 0x01010101) << step;
      }
    }
    for (int chunk = 0; chunk < kMarkVectors; ++chunk) {
      Words kept = signs[chunk];
      if constexpr (kMarks == Marks::even_signs) {
        kept = (kept & ~kImplied) | (signs.back() << guest_shift(chunk) & kImplied);
      }
      store(&marks_[part][chunk], kept);
    }
  }

  void set_moves(int part, const PartMarks& from_file) {
    Words ups{};
    SURI_UNROLL
    for (int entry = 0; entry < kEntries; ++entry) {
      ups |= (~from_file[entry / kQuad] >> (entry % kQuad * 8) & 1) << (31 - entry);
    }
    store(&marks_[part][0], ups);
  }

  SURI_INLINE void get_marks(int part, PartMarks& marks) const {
    Words guest{};
    SURI_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if constexpr (kMarks == Marks::signs) {
        marks[chunk] = load<Words>(&marks_[part][chunk]);
      } else if constexpr (kMarks == Marks::even_signs) {
        Words given = guest;
        if (chunk < kMarkVectors) {
          const auto kept = load<Words>(&marks_[part][chunk]);
          guest |= (kept & kImplied) >> guest_shift(chunk);
          given = kept & ~kImplied;
        }
        // An entry's signs are two neighbouring bits of each of the four bytes.
        Words parity = given ^ given << 16;
        parity ^= parity << 8;
        marks[chunk] = given | ((parity ^ parity << 1) & kImplied);
      } else if constexpr (kMarks == Marks::moves) {
        marks[chunk] = load<Words>(&marks_[part][0]) << (kQuad * chunk);
      } else {
        const auto quad = as<Words>(halved_scales_.get(part * kScaleQuads + chunk / kQuad));
        marks[chunk] = quad << (28 - chunk % kQuad * 8);
      }
    }
  }

  using Vector = std::array<uint8_t, sizeof(Bytes)>;
  Planes<kScaleBits, kParts * kScaleQuads> halved_scales_;
  [[no_unique_address]] OnlyIf<kMarks != Marks::group_moves,
                               std::array<std::array<Vector, kMarkVectors>, kParts>>
      marks_;
  Indices indices_;
};

}  // namespace suri::cpu::SURI_ISA
