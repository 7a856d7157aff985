#pragma once

// How weights lie on a GPU: one parametrised layout, derived from each format's `Geometry`.
//
// A strip is 16 rows and a chunk is 32 columns of one row. A strip has up to four planes, one after
// another: the codes' low bits, their high bits, the groups' factors and the blocks'
// scales. Within a plane the rows alternate, at most 16 bytes at a time. So threads that take a row
// each read neighbouring addresses, and need no sums across threads.

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/gpu/launch.h"
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "program/program.h"

namespace suri {
class HostSegment;
}

namespace suri::gpu {

inline constexpr int kStripRows = 16;
inline constexpr int kChunkColumns = 32;

struct WeightLayout {
  enum class Family {
    offset_codes,  // a level is `code - zero`
    table_codes,   // a level is `table[code]`
    bytes,         // a level is a signed byte
    halves,
    brain_floats,
    floats,
    small_floats,  // E4M3
  };

  static const WeightLayout& of(WeightType type);

  bool is_quantized() const { return family <= Family::bytes; }
  uint64_t strip_bytes(int columns) const;
  /// The fields below, for a kernel that reads such weights.
  Settings settings() const;

  Family family = Family::floats;
  /// Bits of each weight in the first two planes. Of a plane of `b` bits, 32-bit word `q * b / 8`
  /// holds columns `4q` to `4q + 3`, one a byte, from bit `q * b % 8` on. Floats are kept in order.
  int low_bits = 0;
  int high_bits = 0;
  int zero = 0;
  std::array<int8_t, 16> table{};
  /// A chunk has one or two groups. Its factors are their scales and then, if any, their mins.
  int groups = 1;
  bool has_min = false;
  int factor_bits = 0;
  int scale_zero = 0;
  /// A block's scale is a power of two in 8 bits, a half in 16, or `d` and `dmin` in 32. Where
  /// blocks have no scale, the factors are not integers but E4M3 floats.
  int block_chunks = 1;
  int scale_bits = 0;
  float unit = 1;
};

inline uint64_t strip_bytes(const Weight& weight) {
  return WeightLayout::of(weight.type).strip_bytes(weight.columns);
}

inline uint64_t packed_bytes(const Weight& weight) {
  return strip_bytes(weight) * ceil_div(weight.rows, kStripRows) * weight.count;
}

/// Writes `count` strips of one matrix, from strip `first` on, and gives the file's pages back.
/// Rows and columns that the matrix lacks become zeros.
void pack_strips(ThreadPool& threads, const Weight& weight, int matrix, int first, int count,
                 std::byte* strips);

/// Writes the same bytes for one strip, but from the copy that a segment holds. That leaves the
/// file alone and, for quantized weights, is several times as fast.
void pack_held_strip(const HostSegment& segment, WeightId id, const Weight& weight, int matrix,
                     int first_row, std::byte* strip);

}  // namespace suri::gpu
