#pragma once

// Attention for runs of one row, whose units are too few to occupy more than a warp. So the warps
// share out the positions instead: each has tiles of its own, and waits for no other until they
// merge their parts. The grid is as in attention.cuh, with one span for each block.

#include "backends/cuda/kernels/attention_parts.cuh"

namespace suri::cuda {

/// One warp's tile of keys and tile of values. At the end the same memory holds its parts.
class WarpTiles {
 public:
  SURI_DEVICE explicit WarpTiles(int warp)
      : keys(shared_memory + kWarpUnits * key_row_bytes() +
             warp * decoding_warp_bytes(setting::key_size(), setting::value_size())),
        values(keys + kDecodingSlots * key_row_bytes()) {}

  /// Each is a group of copies, which is empty from `end` on.
  SURI_DEVICE void fetch_keys(const CachedHead& cached, int position, int end) const {
    if (position >= end) return end_copy_group();
    fetch_tile(Team::warp(), keys, cached.key(position), setting::key_size(), key_type());
  }
  SURI_DEVICE void fetch_values(const CachedHead& cached, int position, int end) const {
    if (position >= end) return end_copy_group();
    fetch_tile(Team::warp(), values, cached.value(position), setting::value_size(), value_type());
  }

  SURI_DEVICE float* part(int unit) const {
    return &at<float>(keys) + unit * attention_part_floats(setting::value_size());
  }

  std::byte* keys;
  std::byte* values;
};

SURI_DEVICE void merge_warps(const AttentionParameters& p, const Units& units, bool is_split) {
  for_cells<4>(Team::block(), units.count(), setting::value_size(), [&](int unit, int quad) {
    MergedQuad merged{is_split ? Weighting() : units.first_weighting(unit)};
#pragma unroll 4
    for (int index = 0; index < blockDim.x / kWarp; ++index) {
      const auto* part = reinterpret_cast<const float4*>(WarpTiles(index).part(unit));
      merged.add(*reinterpret_cast<const float2*>(part), part[1 + quad]);
    }
    if (!is_split) return merged.store(units.out(unit), quad);
    auto* part = reinterpret_cast<float4*>(part_of(p, blockIdx.z, unit));
    if (quad == 0) part[0] = {merged.weighting.largest, merged.weighting.total};
    part[1 + quad] = merged.sums;
  });
}

template <int LargestHead>
SURI_DEVICE void attend_in_decoding(const AttentionParameters& p) {
  const Units units(p);
  if (units.count() <= 0) return await_previous_kernel();
  const Spans spans(p, units);
  if (static_cast<int>(blockIdx.z) >= spans.count) return await_previous_kernel();
  const int begin = spans.begin_of(blockIdx.z);
  const int end = spans.end_of(blockIdx.z);
  const int warps = blockDim.x / kWarp;
  const int stride = warps * kDecodingSlots;
  const int first = begin + warp() * kDecodingSlots;
  const CachedHead cached(p.rope, units.row(0), blockIdx.y);
  const Viewpoint views[2] = {units.viewpoint(fragment_row()), units.viewpoint(fragment_row() + 8)};
  const Turning turning(p.rope, units.row(0), setting::stores());
  if (setting::stores() && threadIdx.x == 0) {
    prefetch_gain(p.rope.query_norm, setting::key_size());
    prefetch_gain(p.rope.key_norm, setting::key_size());
  }

  // If the store is done here, all other slots were written in earlier steps, and need no waiting.
  const int newest = views[0].position;
  const int storing_warp = (newest - begin) / kDecodingSlots & (warps - 1);
  const bool fetches_early =
      setting::stores() && (newest < first || newest >= first + kDecodingSlots);
  const WarpTiles tiles(warp());
  const auto prefetch_tiles = [&](int position) {
    if (lane() != 0 || position >= end) return;
    prefetch(cached.key(position), kDecodingSlots * key_slot_bytes());
    prefetch(cached.value(position), kDecodingSlots * value_slot_bytes());
  };
  if (fetches_early) {
    tiles.fetch_keys(cached, first, end);
    tiles.fetch_values(cached, first, end);
  } else {
    prefetch_tiles(first);
  }
  prefetch_tiles(first + stride);
  await_previous_kernel();

  if (setting::stores() && newest >= begin && newest < end && warp() == storing_warp) {
    store_key_and_value(p.rope, turning, units.row(0), blockIdx.y);
    __syncwarp();
  }
  if (!fetches_early) {
    tiles.fetch_keys(cached, first, end);
    tiles.fetch_values(cached, first, end);
  }
  std::byte* queries = shared_memory;
  setting::stores()
      ? place_queries(p, units, turning, (warp() - storing_warp - 1) & (warps - 1), queries)
      : load_queries(p, units, queries);
  __syncthreads();

  RunningSoftmax<kDecodingSlots, LargestHead> softmax;
#pragma unroll 1
  for (int position = first; position < end; position += stride) {
    prefetch_tiles(position + 2 * stride);
    await_copies<1>();
    __syncwarp();
    softmax.weigh(p, queries, tiles.keys, position, views);
    __syncwarp();
    tiles.fetch_keys(cached, position + stride, end);
    await_copies<1>();
    __syncwarp();
    softmax.add_values(tiles.values);
    __syncwarp();
    tiles.fetch_values(cached, position + stride, end);
  }
#pragma unroll
  for (int own = 0; own < 2; ++own) {
    const Weighting weighting = softmax.weighting(own);
    const int unit = fragment_row() + 8 * own;
    if (unit < units.count()) store_part(softmax, own, weighting, 0, tiles.part(unit));
  }
  __syncthreads();
  merge_warps(p, units, spans.count > 1);
  if (spans.count > 1) merge_if_last(p, units, spans.count);
}

// Each takes half of a multiprocessor's registers at most, and leaves the rest to its neighbours.

SURI_KERNEL(most_decoding_warps(kLargestSmallHead) * kWarp, 2)
decoding_attention(const __grid_constant__ AttentionParameters p) {
  attend_in_decoding<kLargestSmallHead>(p);
}

SURI_KERNEL(most_decoding_warps(2 * kLargestSmallHead) * kWarp, 2)
decoding_attention_large(const __grid_constant__ AttentionParameters p) {
  attend_in_decoding<2 * kLargestSmallHead>(p);
}

}  // namespace suri::cuda
