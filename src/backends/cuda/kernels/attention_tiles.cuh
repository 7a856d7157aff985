#pragma once

// Brings attention's keys, values and queries into shared memory, as halves.

#include "backends/cuda/kernels/attention_units.cuh"

namespace suri::cuda {

/// The threads that share some work.
struct Team {
  SURI_DEVICE static Team block() { return {threadIdx.x, blockDim.x}; }
  SURI_DEVICE static Team warp() { return {threadIdx.x % kWarp, kWarp}; }

  unsigned own;
  unsigned size;
};

/// Calls `function(row, cell)` for this thread's share of `rows` rows, each of a padded head's
/// channels in cells of `Channels`.
template <int Channels, class Function>
SURI_DEVICE void for_cells(Team team, int rows, int size, Function function) {
  static_assert(Channels == 4 || Channels == 8);
  // A row gets a power of two of threads, which saves dividing.
  const int channel_shift = size > 512 ? 10 : size > 256 ? 9 : size > 128 ? 8 : size > 64 ? 7 : 6;
  const int shift = channel_shift - (Channels == 8 ? 3 : 2);
#pragma unroll(Channels == 8 ? 4 : 1)
  for (int i = team.own; i < rows << shift; i += team.size) {
    const int cell = i & ((1 << shift) - 1);
    if (cell * Channels < padded_head(size)) function(i >> shift, cell);
  }
}

/// Calls `store(slot, cell, load(slot, cell))` for this thread's cells of a tile. Loads go
/// together, with no branch between them, since otherwise each would wait for the last one's store.
template <class Load, class Store>
SURI_DEVICE void move_cells(Team team, int size, Load load, Store store) {
  constexpr int kTogether = 8;
  // A slot gets at most a warp. So a wide head goes in bands of 32 cells, each over all the slots.
  const int shift = size > 128 ? 5 : size > 64 ? 4 : 3;
  const unsigned cells = padded_head(size) / 8;
  const unsigned count = ceil_div(cells, 32U) * tile_slots() << shift;
  // A cell beyond the tile or the head stands for the last.
  const auto line = [&](unsigned i) { return min(i, count - 1) >> shift; };
  const auto slot = [&](unsigned i) {
    return is_wide(size) ? line(i) & (tile_slots() - 1) : line(i);
  };
  const auto cell = [&](unsigned i) {
    return (team.own & ((1 << shift) - 1)) +
           (is_wide(size) ? 32 * (line(i) >> setting::tile_shift()) : 0);
  };
#pragma unroll 1
  for (unsigned first = team.own; first < count; first += kTogether * team.size) {
    decltype(load(0, 0)) loaded[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const unsigned own = first + i * team.size;
      loaded[i] = load(slot(own), min(cell(own), cells - 1));
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const unsigned own = first + i * team.size;
      if (own < count && cell(own) < cells) store(slot(own), cell(own), loaded[i]);
    }
  }
}

/// Eight levels of a quantized slot, as bytes, and their step.
SURI_DEVICE uint3 load_byte_cell(const std::byte* slot, int size, WeightType type, unsigned cell) {
  const uint32_t step = at<uint16_t>(slot + level_bytes(size, type) + cell / 4 * 2);
  if (type == WeightType::Q8_0) {
    const uint2 levels = at<uint2>(slot + 8 * cell);
    return {levels.x, levels.y, step};
  }
  // Adding 128 first keeps the subtraction of 8 within each byte.
  const auto widen = [](uint32_t four) { return ((four & 0x0F0F0F0F) + 0x78787878) ^ 0x80808080; };
  const uint32_t nibbles = at<uint32_t>(slot + 4 * cell);
  return {widen(nibbles), widen(nibbles >> 4), step};
}

SURI_DEVICE uint4 byte_cell_as_halves(uint3 loaded) {
  const uint32_t step = 0x00010001U * loaded.z;
  const uint2 first = bytes_to_halves(loaded.x ^ 0x80808080, 128, step, 0);
  const uint2 second = bytes_to_halves(loaded.y ^ 0x80808080, 128, step, 0);
  return {first.x, first.y, second.x, second.y};
}

/// Starts to bring a tile of keys or values into shared memory, as halves.
SURI_DEVICE void fetch_tile(Team team, std::byte* tile, const std::byte* slots, int size,
                            WeightType type) {
  const int padded = padded_head(size);
  const auto target = [&](unsigned slot, unsigned cell) {
    return tile + slot * attention_row_bytes(size) + 16 * cell;
  };
  if (!is_halves(type)) {
    move_cells(
        team, size,
        [&](unsigned index, unsigned cell) {
          return load_byte_cell(slots + index * slot_bytes(size, type), size, type, cell);
        },
        [&](unsigned index, unsigned cell, uint3 loaded) {
          at<uint4>(target(index, cell)) = byte_cell_as_halves(loaded);
        });
  } else if (setting::sm() < 80) {
    move_cells(
        team, size,
        [&](unsigned index, unsigned cell) {
          return at<uint4>(slots + (index * 2 * padded + 16 * cell));
        },
        [&](unsigned index, unsigned cell, uint4 halves) {
          at<uint4>(target(index, cell)) = halves;
        });
  } else {
    for_cells<8>(team, tile_slots(), size, [&](unsigned index, unsigned cell) {
      copy_16_bytes(target(index, cell), slots + (index * 2 * padded + 16 * cell));
    });
  }
  end_copy_group();
}

/// The same for slots that lie anywhere. Eight threads take each.
template <class FindSlot>
SURI_DEVICE void gather_tile(std::byte* tile, FindSlot find_slot, int size, WeightType type) {
#pragma unroll 1
  for (int index = threadIdx.x / 8; index < tile_slots(); index += blockDim.x / 8) {
    const std::byte* slot = find_slot(index);
#pragma unroll 1
    for (int cell = threadIdx.x % 8; 8 * cell < padded_head(size); cell += 8) {
      std::byte* target = tile + index * attention_row_bytes(size) + 16 * cell;
      if (!is_halves(type)) {
        at<uint4>(target) = byte_cell_as_halves(load_byte_cell(slot, size, type, cell));
      } else {
        copy_16_bytes(target, slot + 16 * cell);
      }
    }
  }
  end_copy_group();
}

/// These two fill the rows of every warp that has a unit. Here the units are of one row, and a warp
/// rotates those from `first_unit` on, as many apart as there are warps.
SURI_DEVICE void place_queries(const AttentionParameters& p, const Units& units,
                               const Turning& turning, int first_unit, std::byte* queries) {
  const int size = setting::key_size();
#pragma unroll 1
  for (int unit = first_unit; unit < round_up(units.count(), kWarpUnits);
       unit += blockDim.x / kWarp) {
    Head query = {};
    if (unit < units.count()) {
      load_placed_query(p.rope, turning, units.row(0), units.head(unit), query);
    }
    for_channels(size, [&](int i, int channel) {
      if (channel < padded_head(size)) {
        store_half(queries + unit * key_row_bytes() + 2 * channel, clamp_to_half(query[i]));
      }
    });
  }
}

SURI_DEVICE void load_queries(const AttentionParameters& p, const Units& units,
                              std::byte* queries) {
  const int size = setting::key_size();
  const int rows = round_up(units.count(), kWarpUnits);
  // Eight threads take a unit, and load all of it before they store any.
#pragma unroll 1
  for (int unit = threadIdx.x / 8; unit < rows; unit += blockDim.x / 8) {
    const float* source = units.query(min(unit, units.count() - 1));
    const int first = threadIdx.x % 8 * 4;
    float4 quads[kLargestHead / kWarp];
    for_channels(size, [&](int i, int) { quads[i] = load_quad(source, first + kWarp * i, size); });
    for_channels(size, [&](int i, int) {
      if (first + kWarp * i >= padded_head(size)) return;
      const float4 q = each([](float x) { return clamp_to_half(x); }, quads[i]);
      at<uint2>(queries + unit * key_row_bytes() + 2 * (first + kWarp * i)) = {to_halves(q.x, q.y),
                                                                               to_halves(q.z, q.w)};
    });
  }
}

}  // namespace suri::cuda
