#pragma once

// The product in integers, for cards whose tensor cores are far faster at bytes than at halves. A
// product must lie within one group of columns, so a warp passes its unpacked weights between its
// lanes through shared memory.

#include "backends/cuda/kernels/tile.cuh"

namespace suri::cuda {

/// Whether to sum slice by slice, as product_strips.cuh does, and so get its very result.
SURI_SETTING(in_slices)

/// A sum that starts at these bits ends as those of the float `kMagic + sum`. A step has few enough
/// bits that its product with `kMagic` is exact, so one fma converts the sum and scales it.
inline constexpr int kMagicBits = 0x4B400000;
inline constexpr float kMagic = 12582912;

/// One stage of a warp's strip.
class UnpackedStrip {
 public:
  SURI_DEVICE UnpackedStrip()
      : levels_(TokenStages<Form::bytes>::buffer(kStageBuffers) + warp() * kUnpackedStripBytes) {}

  SURI_DEVICE void put(int row, int chunk, const Piece& piece) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      at<uint4>(levels_ + row * kLevelsStride + chunk * kChunkColumns + 16 * half) = {
          quad_levels(piece, 4 * half), quad_levels(piece, 4 * half + 1),
          quad_levels(piece, 4 * half + 2), quad_levels(piece, 4 * half + 3)};
    }
    factors(row, chunk) = factors_of(piece, level_shift());
  }

  SURI_DEVICE uint4 fragments(int chunk) const {
    return load_fragments(levels_ + a_row() * kLevelsStride + chunk * kChunkColumns +
                          16 * a_half());
  }

  SURI_DEVICE Factors& factors(int row, int chunk) const {
    return (&at<Factors>(levels_ + kStripRows * kLevelsStride))[4 * row + chunk];
  }

 private:
  std::byte* levels_;
};

/// `scales` has each token's scale and sum for this chunk.
SURI_DEVICE void add_chunk(TileSums<kMostTileTokens>& sums, const UnpackedStrip& weights,
                           const std::byte* panel, const std::byte* scales, int chunk) {
  constexpr int4 kStart{kMagicBits, kMagicBits, kMagicBits, kMagicBits};
  const uint4 a = weights.fragments(chunk);
  const Factors upper = weights.factors(fragment_row(), chunk);
  const Factors lower = weights.factors(fragment_row() + 8, chunk);
  for_token_fragments(panel, chunk, [&](int i, uint2 b) {
    // Two tokens' scales are in x and z, and their sums in y and w.
    const float4 input = at<float4>(scales + 64 * i + 16 * fragment_column());
    const auto add = [&](int h, int4 products, float2 input_sums) {
      const auto one = [&](float sum, int product, const Factors& row, float scale,
                           float input_sum) {
        const float scaled = fmaf(__int_as_float(product), row.steps[h], -kMagic * row.steps[h]);
        return add_group(sum, scaled, row.offsets[h], scale, input_sum);
      };
      sums[i] = {one(sums[i].x, products.x, upper, input.x, input_sums.x),
                 one(sums[i].y, products.y, upper, input.z, input_sums.y),
                 one(sums[i].z, products.z, lower, input.x, input_sums.x),
                 one(sums[i].w, products.w, lower, input.z, input_sums.y)};
    };
    if (setting::groups() == 1) return add(0, multiply_bytes(kStart, a, b), {input.y, input.w});
    float2 first_sums{};
    if (setting::has_min()) {
      const int4 ones = multiply_bytes(kStart, uint2{0x01010101, 0x01010101}, b.x);
      first_sums = {__int_as_float(ones.x) - kMagic, __int_as_float(ones.y) - kMagic};
    }
    add(0, multiply_bytes(kStart, uint2{a.x, a.y}, b.x), first_sums);
    add(1, multiply_bytes(kStart, uint2{a.z, a.w}, b.y),
        {input.y - first_sums.x, input.w - first_sums.y});
  });
}

SURI_KERNEL(kTileThreads) product_bytes(const __grid_constant__ Product p) {
  const Tile tile(p, blockIdx.x % p.tiles);
  if (tile.count() <= 0) return await_previous_kernel();
  const TileShare share(p);
  const std::byte* strip = share.item.strip(warp(), tile.matrix());
  const int chunks = p.pieces;
  Piece next[2];
  const auto load = [&](int stage) {
    prefetch_stages(p, share, strip, stage);
    next[0] = load_piece(strip, fragment_row(), own_chunk(stage, chunks), chunks);
    next[1] = load_piece(strip, fragment_row() + 8, own_chunk(stage, chunks), chunks);
  };
  load(share.begin);
  await_previous_kernel();

  TokenStages<Form::bytes> stages(p, tile, share);
  UnpackedStrip weights;
  TileSums<kMostTileTokens> sums;
  TileSums<kMostTileTokens> earlier_slices;

  int left_in_slice = p.slice_pieces;
#pragma unroll 1
  for (int stage = share.begin; stage < share.end; ++stage, stages.advance()) {
    __syncwarp();
    weights.put(fragment_row(), fragment_column(), next[0]);
    weights.put(fragment_row() + 8, fragment_column(), next[1]);
    __syncwarp();
    load(stage + 1);
#pragma unroll 1
    for (int chunk = 0; chunk < 4; ++chunk) {
      add_chunk(sums, weights, stages.panel(), stages.panel(1) + 8 * chunk * setting::tokens(),
                chunk);
      if (chunk == 1) stages.fetch();
      if (!setting::in_slices() || --left_in_slice > 0) continue;
      left_in_slice = p.slice_pieces;
      sums.for_each([&](int i) {
        earlier_slices[i] = earlier_slices[i] + sums[i];
        sums[i] = {};
      });
    }
  }
  if (setting::in_slices()) sums.for_each([&](int i) { sums[i] = earlier_slices[i] + sums[i]; });
  finish_tile<Form::bytes>(p, tile, share, sums);
}

}  // namespace suri::cuda
