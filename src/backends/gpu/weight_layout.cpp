#include "backends/gpu/weight_layout.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>
#include <map>

#include "base/numbers.h"
#include "program/ferry.h"
#include "quant/blocks.h"

namespace suri::gpu {
namespace {

using Family = WeightLayout::Family;
using Lanes = WeightPanel::Lanes;
// Vectors of the size that every processor has.
using FourWords = uint32_t __attribute__((vector_size(16)));
using SixteenBytes = int8_t __attribute__((vector_size(16)));

/// An `Unpacked` block of any format.
struct AnyBlock {
  std::array<uint8_t, 256> codes;
  std::array<uint8_t, 16> scales;
  std::array<uint8_t, 16> mins;
  uint32_t scale;  // as the layout keeps it
};

template <class Block>
void unpack_any(const std::byte* source, AnyBlock& out) {
  typename Block::Plain plain;
  read_unaligned<Block>(source, 0).unpack(plain);
  std::copy(plain.codes.begin(), plain.codes.end(), out.codes.begin());
  if constexpr (Block::kGeometry.has_group_d) {
    for (size_t g = 0; g < plain.d.size(); ++g) out.scales[g] = plain.d[g].bits;
  } else {
    out.scale = plain.d.bits;
  }
  if constexpr (Block::kGeometry.has_min) out.scale |= uint32_t{plain.dmin.bits} << 16;
  if constexpr (Block::kGeometry.scale_bits > 0) {
    std::copy(plain.scales.begin(), plain.scales.end(), out.scales.begin());
    if constexpr (Block::kGeometry.has_min) {
      std::copy(plain.mins.begin(), plain.mins.end(), out.mins.begin());
    }
  }
}

struct Packer {
  WeightLayout layout;
  void (*unpack)(const std::byte* source, AnyBlock& out) = nullptr;
  /// For a codebook format: the index in `layout.table` of each code.
  std::optional<std::array<uint8_t, 256>> renumbered;
  /// And the code of each entry of that table, less 128. They ascend.
  std::vector<SixteenBytes> codes;
};

/// A codebook's vectors are made of at most 16 levels, so a table of those shortens the codes to
/// three or four bits. Blocks of arbitrary bytes soon show every level. Returns the bits needed.
int tabulate_levels(const Geometry& geometry, Packer& packer) {
  std::array<bool, 256> seen{};
  uint64_t noise = 0;
  for (int trial = 0; trial < 64; ++trial) {
    std::array<std::byte, 256> bytes;
    for (std::byte& byte : bytes) {
      noise = noise * 6364136223846793005 + 1;
      byte = static_cast<std::byte>(noise >> 56);
    }
    AnyBlock block;
    packer.unpack(bytes.data(), block);
    for (const uint8_t code : block.codes) seen[code] = true;
  }
  unsigned levels = 0;
  packer.renumbered.emplace();
  for (int code = 0; code < 256; ++code) {
    if (!seen[code]) continue;
    packer.layout.table.at(levels) = static_cast<int8_t>(geometry.level(code));
    (*packer.renumbered)[code] = levels++;
    packer.codes.push_back(SixteenBytes{} + static_cast<int8_t>(code - 128));
  }
  return static_cast<int>(std::bit_width(levels - 1));
}

Packer derive_packer(const Geometry& geometry, int d_bytes,
                     void (*unpack)(const std::byte*, AnyBlock&)) {
  Packer packer{.unpack = unpack};
  WeightLayout& layout = packer.layout;
  layout.table = geometry.table;
  const int bits = geometry.has_codebook ? tabulate_levels(geometry, packer) : geometry.bits;
  if (geometry.has_table || geometry.has_codebook) {
    layout.family = Family::table_codes;
  } else if (bits == 8) {
    assert(geometry.zero == 128);
    layout.family = Family::bytes;
  } else {
    layout.family = Family::offset_codes;
    layout.zero = geometry.zero;
  }
  layout.low_bits = static_cast<int>(std::bit_floor(static_cast<unsigned>(bits)));
  layout.high_bits = bits - layout.low_bits;
  layout.groups = kChunkColumns / geometry.group;
  layout.has_min = geometry.has_min;
  if (geometry.scale_bits > 0) {
    layout.factor_bits = geometry.scale_bits <= 4 && layout.groups > 1 ? 4 : 8;
  }
  layout.scale_zero = geometry.scale_zero;
  layout.block_chunks = geometry.values / kChunkColumns;
  layout.scale_bits = geometry.has_min ? 32 : 8 * d_bytes;
  layout.unit = geometry.unit;
  if (geometry.has_group_d) {
    layout.factor_bits = 8;
    layout.scale_bits = 0;
  }
  return packer;
}

template <class... Blocks>
std::map<WeightType, Packer> all_packers(BlockList<Blocks...> /*list*/) {
  return {{WeightType::F32, {{.family = Family::floats, .low_bits = 32}}},
          {WeightType::F16, {{.family = Family::halves, .low_bits = 16}}},
          {WeightType::BF16, {{.family = Family::brain_floats, .low_bits = 16}}},
          {WeightType::F8_E4M3, {{.family = Family::small_floats, .low_bits = 8}}},
          {Blocks::kType,
           derive_packer(Blocks::kGeometry, sizeof(Blocks::Plain::d), unpack_any<Blocks>)}...};
}

const Packer& packer_of(WeightType type) {
  static const std::map<WeightType, Packer> packers = all_packers(AllBlocks{});
  return packers.at(type);
}

int chunk_factor_bytes(const WeightLayout& layout) {
  return layout.factor_bits * layout.groups * (layout.has_min ? 2 : 1) / 8;
}

/// A plane in which each row has `bytes` bytes an item.
struct Plane {
  std::byte* data;
  int bytes;

  std::byte* end(int items) const { return data + static_cast<size_t>(items) * kStripRows * bytes; }

  void put(int item, int row, const void* source) const {
    const int run = std::min(bytes, 16);
    for (int done = 0; done < bytes; done += run) {
      std::memcpy(end(item) + done * kStripRows + row * run,
                  static_cast<const std::byte*>(source) + done, run);
    }
  }
};

/// Puts the bits from `from` on of a chunk's codes into a plane.
void put_codes(const Plane& plane, int chunk, int row, const uint8_t* codes, int from) {
  const int bits = plane.bytes * 8 / kChunkColumns;
  if (bits == 0) return;
  std::array<uint32_t, 8> words;
  std::memcpy(words.data(), codes, sizeof words);
  std::array<uint32_t, 8> packed{};
  const uint32_t mask = 0x01010101U * ((1U << bits) - 1);
  for (int quad = 0; quad < 8; ++quad) {
    packed[quad * bits / 8] |= ((words[quad] >> from) & mask) << (quad * bits % 8);
  }
  plane.put(chunk, row, packed.data());
}

void pack_quantized_row(const Packer& packer, const Weight& weight, const std::byte* source,
                        int row, std::byte* strip) {
  const WeightLayout& layout = packer.layout;
  const int chunks = weight.columns / kChunkColumns;
  const Plane low{strip, 4 * layout.low_bits};
  const Plane high{low.end(chunks), 4 * layout.high_bits};
  const Plane factors{high.end(chunks), chunk_factor_bytes(layout)};
  const Plane scales{factors.end(chunks), layout.scale_bits / 8};
  const int block_bytes = type_info(weight.type).block_bytes;
  AnyBlock block{};
  for (int index = 0; index * layout.block_chunks < chunks; ++index, source += block_bytes) {
    packer.unpack(source, block);
    scales.put(index, row, &block.scale);
    for (int part = 0; part < layout.block_chunks; ++part) {
      const int chunk = index * layout.block_chunks + part;
      uint8_t* codes = &block.codes[part * kChunkColumns];
      if (packer.renumbered) {
        for (int i = 0; i < kChunkColumns; ++i) codes[i] = (*packer.renumbered)[codes[i]];
      } else if (layout.family == Family::bytes) {
        for (int i = 0; i < kChunkColumns; ++i) codes[i] ^= 0x80;
      }
      put_codes(low, chunk, row, codes, 0);
      put_codes(high, chunk, row, codes, layout.low_bits);
      uint32_t word = 0;
      for (int g = 0; g < layout.groups; ++g) {
        word |= uint32_t{block.scales[part * layout.groups + g]} << (g * layout.factor_bits);
        word |= uint32_t{block.mins[part * layout.groups + g]}
                << ((layout.groups + g) * layout.factor_bits);
      }
      factors.put(chunk, row, &word);
    }
  }
}

void pack_float_row(const std::byte* source, size_t bytes, int row, std::byte* strip) {
  std::byte* target = strip + row * 16;
  for (; bytes >= 16; bytes -= 16, source += 16, target += 16 * kStripRows) {
    std::memcpy(target, source, 16);
  }
  if (bytes > 0) std::memcpy(target, source, bytes);
}

void pack_strip(const Weight& weight, int matrix, int first_row, std::byte* strip) {
  const Packer& packer = packer_of(weight.type);
  const int rows = std::min(kStripRows, weight.rows - first_row);
  if (rows < kStripRows || weight.columns % kChunkColumns != 0) {
    std::memset(strip, 0, packer.layout.strip_bytes(weight.columns));
  }
  for (int row = 0; row < rows; ++row) {
    const std::byte* source = weight.row(matrix, first_row + row);
    if (packer.layout.is_quantized()) {
      pack_quantized_row(packer, weight, source, row, strip);
    } else {
      pack_float_row(source, weight.row_bytes(), row, strip);
    }
  }
}

// From panels, where all 16 rows are handled at once.

/// A code's index in the table is the number of entries below it.
void renumber_codes(const Packer& packer, std::span<Lanes> words) {
  using Line = std::array<SixteenBytes, 4>;
  for (Lanes& lanes : words) {
    const auto codes = std::bit_cast<Line>(lanes);
    Line indices{};
    for (const SixteenBytes entry : std::span(packer.codes).first(packer.codes.size() - 1)) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) indices[i] -= (codes[i] ^ int8_t{-128}) > entry;
    }
    lanes = std::bit_cast<Lanes>(indices);
  }
}

/// Writes `Count` words of each of four rows, in runs of at most four, into one item of a plane.
template <size_t Count>
[[gnu::always_inline]] inline void put_four_rows(const std::array<FourWords, Count>& words,
                                                 size_t first_row, std::byte* item) {
  const auto put = [&](size_t offset, FourWords vector) {
    std::memcpy(item + 4 * std::min<size_t>(Count, 4) * first_row + offset, &vector, sizeof vector);
  };
  const auto low = [&](size_t i) {
    return __builtin_shufflevector(words[i], words[i + 1], 0, 4, 1, 5);
  };
  const auto high = [&](size_t i) {
    return __builtin_shufflevector(words[i], words[i + 1], 2, 6, 3, 7);
  };
  if constexpr (Count == 1) {
    put(0, words[0]);
  } else if constexpr (Count == 2) {
    put(0, low(0));
    put(16, high(0));
  } else {
#pragma GCC unroll 2
    for (size_t i = 0; i < Count; i += 4) {
      const size_t run = i * sizeof(Lanes);
      put(run, __builtin_shufflevector(low(i), low(i + 2), 0, 1, 4, 5));
      put(run + 16, __builtin_shufflevector(low(i), low(i + 2), 2, 3, 6, 7));
      put(run + 32, __builtin_shufflevector(high(i), high(i + 2), 0, 1, 4, 5));
      put(run + 48, __builtin_shufflevector(high(i), high(i + 2), 2, 3, 6, 7));
    }
  }
}

/// Keeps `Bits` bits of each byte, from bit `from` on. Whole bytes have `flipped` changed instead.
template <int Bits>
void put_fields(std::span<const Lanes> words, int from, uint32_t flipped, std::byte* target) {
  constexpr uint32_t kMask = 0x01010101U * ((1U << Bits) - 1);
  for (size_t first = 0; first < words.size(); first += 8, target += Bits * sizeof(Lanes)) {
    for (size_t row = 0; row < kStripRows; row += 4) {
      std::array<FourWords, Bits> packed{};
#pragma GCC unroll 8
      for (int quad = 0; quad < 8; ++quad) {
        FourWords four;
        std::memcpy(&four, &words[first + quad][row], sizeof four);
        four = Bits == 8 ? four ^ flipped : (four >> from) & kMask;
        packed[quad * Bits / 8] |= four << (quad * Bits % 8);
      }
      put_four_rows(packed, row, target);
    }
  }
}

void put_words(int bits, std::span<const Lanes> words, int from, uint32_t flipped,
               std::byte* target) {
  if (bits == 1) put_fields<1>(words, from, flipped, target);
  if (bits == 2) put_fields<2>(words, from, flipped, target);
  if (bits == 4) put_fields<4>(words, from, flipped, target);
  if (bits >= 8) put_fields<8>(words, from, flipped, target);
}

template <class Narrow>
void put_narrowed(const Lanes& lanes, std::byte* target) {
  std::array<Narrow, kStripRows> narrow;
  for (int row = 0; row < kStripRows; ++row) narrow[row] = static_cast<Narrow>(lanes[row]);
  std::memcpy(target, narrow.data(), sizeof narrow);
}

void put_lanes(const Plane& plane, int item, const Lanes& lanes) {
  if (plane.bytes == 1) put_narrowed<uint8_t>(lanes, plane.end(item));
  if (plane.bytes == 2) put_narrowed<uint16_t>(lanes, plane.end(item));
  if (plane.bytes == 4) put_narrowed<uint32_t>(lanes, plane.end(item));
}

Lanes factors_of(const WeightLayout& layout, const WeightPanel& panel, int chunk) {
  Lanes factors{};
  for (int i = 0; i < layout.groups * (layout.has_min ? 2 : 1); ++i) {
    const bool is_min = i >= layout.groups;
    const int group = chunk * layout.groups + (is_min ? i - layout.groups : i);
    const Lanes& four = (is_min ? panel.mins : panel.scales)[group / 4];
    const int from = group % 4 * 8;
    const int to = i * layout.factor_bits;
    for (int row = 0; row < kStripRows; ++row) factors[row] |= ((four[row] >> from) & 0xFF) << to;
  }
  return factors;
}

void fill_rows_from(int row, uint32_t word, std::span<Lanes> list) {
  for (Lanes& lanes : list) std::fill(lanes.begin() + row, lanes.end(), word);
}

}  // namespace

const WeightLayout& WeightLayout::of(WeightType type) { return packer_of(type).layout; }

uint64_t WeightLayout::strip_bytes(int columns) const {
  const uint64_t chunks = ceil_div(columns, kChunkColumns);
  return kStripRows * (chunks * (4 * (low_bits + high_bits) + chunk_factor_bytes(*this)) +
                       chunks / block_chunks * scale_bits / 8);
}

Settings WeightLayout::settings() const {
  const auto words = std::bit_cast<std::array<int, 4>>(table);
  return {{"family", static_cast<int>(family)},
          {"low_bits", low_bits},
          {"high_bits", high_bits},
          {"zero", zero},
          {"table0", words[0]},
          {"table1", words[1]},
          {"table2", words[2]},
          {"table3", words[3]},
          {"groups", groups},
          {"has_min", has_min},
          {"factor_bits", factor_bits},
          {"scale_zero", scale_zero},
          {"block_shift", std::countr_zero(static_cast<unsigned>(block_chunks))},
          {"scale_bits", scale_bits},
          {"unit", std::bit_cast<int>(unit)}};
}

void pack_strips(ThreadPool& threads, const Weight& weight, int matrix, int first, int count,
                 std::byte* strips) {
  const uint64_t each = strip_bytes(weight);
  const auto row_of = [&](int64_t strip) {
    return std::min(weight.rows, (first + static_cast<int>(strip)) * kStripRows);
  };
  threads.for_ranges(count, 4, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      pack_strip(weight, matrix, row_of(i), strips + i * each);
    }
  });
  if (weight.file) {
    weight.file->evict(weight.bytes_around(matrix, row_of(0), row_of(count)));
  }
}

void pack_held_strip(const HostSegment& segment, WeightId id, const Weight& weight, int matrix,
                     int first_row, std::byte* strip) {
  static_assert(WeightPanel::kRows == kStripRows);
  constexpr int kPanelChunks = WeightPanel::kColumns / kChunkColumns;
  const Packer& packer = packer_of(weight.type);
  const WeightLayout& layout = packer.layout;
  const int chunks = ceil_div(weight.columns, kChunkColumns);
  const Plane low{strip, 4 * layout.low_bits};
  const Plane high{low.end(chunks), 4 * layout.high_bits};
  const Plane factors{high.end(chunks), chunk_factor_bytes(layout)};
  const Plane scales{factors.end(chunks), layout.scale_bits / 8};
  const uint32_t flipped = layout.family == Family::bytes ? 0x80808080U : 0;
  WeightPanel panel;
  for (int first = 0; first < chunks; first += kPanelChunks) {
    segment.read_panel(id, matrix, first_row, first * kChunkColumns, panel);
    const int count = std::min(kPanelChunks, chunks - first);
    const auto words =
        std::span(panel.words).first(size_t{1} * count * std::max(8, layout.low_bits));
    if (packer.renumbered) renumber_codes(packer, words);
    if (const int rows = weight.rows - first_row; rows < kStripRows) {
      fill_rows_from(rows, flipped, words);
      fill_rows_from(rows, 0, panel.scales);
      fill_rows_from(rows, 0, panel.mins);
      fill_rows_from(rows, 0, panel.d);
    }
    put_words(layout.low_bits, words, 0, flipped, low.end(first));
    put_words(layout.high_bits, words, layout.low_bits, 0, high.end(first));
    for (int chunk = 0; factors.bytes > 0 && chunk < count; ++chunk) {
      put_lanes(factors, first + chunk, factors_of(layout, panel, chunk));
    }
    const int first_block = first / layout.block_chunks;
    for (int block = 0; block * layout.block_chunks < count; ++block) {
      put_lanes(scales, first_block + block, panel.d[block]);
    }
  }
}

}  // namespace suri::gpu
