#pragma once

// The product in halves, for cards whose tensor cores are fast at them, and for weights that are
// floats. Weights are unpacked in registers, straight into the `a` of a product.
//
// A product may take its columns in any order, so step s of a stage takes quad s of each of its
// four chunks. A lane then needs only its own chunk, and works out that chunk's factors once.

#include "backends/cuda/kernels/warpgroups.cuh"

namespace suri::cuda {

/// Each is 16 bytes.
SURI_DEVICE int float_pieces_in_chunk() { return setting::low_bits() / 4; }

/// A lane's chunk of one row.
class HalfChunk {
 public:
  SURI_DEVICE void load(const std::byte* strip, int row, int chunk, int chunks) {
    if (is_quantized()) {
      piece_ = load_piece(strip, row, chunk, chunks);
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= float_pieces_in_chunk()) break;
      const int piece = float_pieces_in_chunk() * chunk + i;
      floats_[i] = stream_16_bytes(strip + 16 * (piece * kStripRows + row));
    }
  }

  SURI_DEVICE uint2 quad(int index) const {
    if (is_quantized()) return unpack(index);
    if (family() == Family::small_floats) {
      const uint4 sixteen = floats_[index / 4];
      const uint32_t words[4] = {sixteen.x, sixteen.y, sixteen.z, sixteen.w};
      return {small_floats_to_halves(words[index % 4], 0),
              small_floats_to_halves(words[index % 4], 1)};
    }
    const uint4 eight = floats_[index / 2];
    const uint2 words = index % 2 == 0 ? uint2{eight.x, eight.y} : uint2{eight.z, eight.w};
    if (family() == Family::halves) return {times_one(words.x), times_one(words.y)};
    const float2 first = from_brain_floats(words.x);
    const float2 second = from_brain_floats(words.y);
    return {to_halves(first.x, first.y), to_halves(second.x, second.y)};
  }

 private:
  /// ptxas would drop a plain copy, and then serialize wgmma to protect the loads' registers.
  SURI_DEVICE static uint32_t times_one(uint32_t halves) {
    asm(SURI_IF("warpgroups == 1", "fma.rn.f16x2 %0, %0, %1, %2;")
        : "+r"(halves)
        : "r"(0x3C003C00), "r"(0));
    return halves;
  }

  SURI_DEVICE uint2 unpack(int index) const {
    const Factors factors = factors_of(piece_, 0);
    const float step = factors.steps[index / 4];
    const float offset = factors.offsets[index / 4];
    const bool is_signed = family() != Family::offset_codes;
    return bytes_to_halves(
        is_signed ? quad_levels(piece_, index) ^ 0x80808080 : quad_codes(piece_, index),
        is_signed ? 128 : setting::zero(), to_halves(step, step),
        setting::has_min() ? to_halves(offset, offset) : 0);
  }

  Piece piece_{};
  uint4 floats_[4] = {};
};

template <bool Warpgroups, int Most = kMostTileTokens>
SURI_DEVICE void multiply_in_halves(const Product& p) {
  const Tile tile(p, blockIdx.x % p.tiles);
  if (tile.count() <= 0) return await_previous_kernel();
  const TileShare share(p);
  const std::byte* strip = share.item.strip(warp(), tile.matrix());
  const int chunks = (p.pieces * piece_columns() + kChunkColumns - 1) / kChunkColumns;
  HalfChunk next[2];
  const auto load = [&](int stage) {
    next[0].load(strip, fragment_row(), own_chunk(stage, chunks), chunks);
    next[1].load(strip, fragment_row() + 8, own_chunk(stage, chunks), chunks);
    // Its branch stops ptxas from moving those loads down to just before their use.
    prefetch_stages(p, share, strip, stage);
  };
  load(share.begin);
  await_previous_kernel();

  TokenStages<Form::halves, Most> stages(p, tile, share);
  TileSums<Most> sums;
#pragma unroll 1
  for (int stage = share.begin; stage < share.end; ++stage, stages.advance()) {
    const HalfChunk rows[2] = {next[0], next[1]};
    if (!Warpgroups) load(stage + 1);
      // On Hopper, each panel's weights are unpacked while the last one's are being multiplied.
#pragma unroll
    for (int panel = 0; panel < 2; ++panel) {
      uint4 a[4];
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        const uint2 upper = rows[0].quad(4 * panel + step);
        const uint2 lower = rows[1].quad(4 * panel + step);
        a[step] = {upper.x, lower.x, upper.y, lower.y};
        if (Warpgroups) a[step] = pinned(a[step]);
      }
      if (Warpgroups) begin_warpgroup_batch();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        if (Warpgroups) {
#pragma unroll
          for (int first = 0; first < Most; first += kMostTileTokens) {
            multiply_by_panel(&sums[first / 8], a[step],
                              describe_panel(stages.panel(panel) + panel_offset(first, 0), step));
          }
        } else {
          for_token_fragments(stages.panel(panel), step,
                              [&](int i, uint2 b) { multiply_halves(sums[i], a[step], b); });
        }
      }
      if (Warpgroups) {
        end_warpgroup_batch();
        await_warpgroup<1>();
      }
      if (panel > 0) continue;
      stages.fetch();
      if (Warpgroups) load(stage + 1);  // not sooner, as the fence in `fetch` would wait for it
    }
  }
  if (Warpgroups) {
    await_warpgroup<0>();
#pragma unroll
    for (float4& four : sums.eights) pin(four);
  }
  finish_tile<Form::halves>(p, tile, share, sums);
}

SURI_KERNEL(kTileThreads) product_halves(const __grid_constant__ Product p) {
  multiply_in_halves<false>(p);
}
SURI_KERNEL(kTileThreads) product_warpgroups(const __grid_constant__ Product p) {
  multiply_in_halves<true>(p);
}
SURI_KERNEL(kTileThreads) product_wide_warpgroups(const __grid_constant__ Product p) {
  multiply_in_halves<true, kWideTileTokens>(p);
}

}  // namespace suri::cuda
