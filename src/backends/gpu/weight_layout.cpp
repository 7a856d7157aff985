#include "backends/gpu/weight_layout.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>
#include <map>

#include "base/numbers.h"
#include "quant/blocks.h"

namespace suri::gpu {
namespace {

using Family = WeightLayout::Family;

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

}  // namespace suri::gpu
