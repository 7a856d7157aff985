#pragma once

// Attention over pages. A block takes some units of a run (grid x) that share a KV head (y), so it
// reads each key and value once for all of them. If the grid has a z, each block takes one span of
// positions and the last to finish merges them; otherwise a block takes every span in turn.

#include "backends/cuda/kernels/attention_parts.cuh"

namespace suri::cuda {

using TileSoftmax = RunningSoftmax<kPageTokens, kLargestHead>;

/// The same arithmetic as `MergedQuad`, with the sums of the earlier spans kept in the output.
SURI_DEVICE void merge_into(const TileSoftmax& softmax, int own, const SpanMerge& merge,
                            bool is_first, float factor, int first_channel, float* out) {
  const int size = setting::value_size();
  softmax.for_pairs(own, [&](int channel, float2 sums) {
    channel += first_channel;
    if (channel >= size) return;
    if (size % 2 == 0) {
      float2& pair = *reinterpret_cast<float2*>(out + channel);
      const float2 earlier = is_first ? float2{} : pair;
      pair = {merge(earlier.x, sums.x) * factor, merge(earlier.y, sums.y) * factor};
      return;
    }
    out[channel] = merge(is_first ? 0 : out[channel], sums.x) * factor;
    if (channel + 1 < size) {
      out[channel + 1] = merge(is_first ? 0 : out[channel + 1], sums.y) * factor;
    }
  });
}

SURI_KERNEL(kMostAttentionWarps* kWarp) attention(const __grid_constant__ AttentionParameters p) {
  const Units units(p);
  if (units.count() <= 0) return await_previous_kernel();
  const Spans spans(p, units);
  const int first_span = blockIdx.z;
  if (first_span >= spans.count) return await_previous_kernel();
  const bool is_split = gridDim.z > 1 && spans.count > 1;
  const int end_span = is_split ? first_span + 1 : spans.count;
  const CachedHead cached(p.rope, units.row(0), blockIdx.y);
  if (threadIdx.x == 0 && !setting::has_blocks())
    prefetch(cached.page(spans.begin_of(first_span)), cached.page_bytes());

  // When one warp has all the units, blocks differ in which, to share the tensor cores out.
  const int job = (warp() + blockIdx.x + blockIdx.y + blockIdx.z) % (blockDim.x / kWarp);
  const bool in_halves = is_wide(setting::value_size());
  const int first_unit = (in_halves ? job / 2 : job) * kWarpUnits;
  const int first_channel = in_halves ? job % 2 * warp_channels() : 0;
  const int own_units[2] = {first_unit + fragment_row(), first_unit + fragment_row() + 8};
  const Viewpoint views[2] = {units.viewpoint(own_units[0]), units.viewpoint(own_units[1])};
  const int warp_end =
      first_unit < units.count() ? units.visible(first_unit + kWarpUnits - 1).end : 0;
  const Turning turning(p.rope, units.row(0), setting::stores());
  await_previous_kernel();

  if (setting::stores() && end_span == spans.count) {
    if (warp() == 0) store_key_and_value(p.rope, turning, units.row(0), blockIdx.y);
    __syncthreads();
  }
  std::byte* keys = shared_memory;
  std::byte* values = keys + tile_slots() * key_row_bytes();
  std::byte* queries = values + tile_slots() * value_row_bytes();
  // `slots` is where the tile that starts at `first` lies, if there are no blocks.
  const auto fetch = [&](bool is_keys, const std::byte* slots, int first) {
    std::byte* tile = is_keys ? keys : values;
    const int size = is_keys ? setting::key_size() : setting::value_size();
    const WeightType type = is_keys ? key_type() : value_type();
    if (!setting::has_blocks()) return fetch_tile(Team::block(), tile, slots, size, type);
    // Where units have different rows, none drops a block, so the last one's list serves them all.
    const ChosenPositions chosen = units.chosen(units.count() - 1);
    const auto find_slot = [&](int index) {
      const int position = chosen[min(first + index, chosen.size() - 1)];
      return is_keys ? cached.key(position) : cached.value(position);
    };
    gather_tile(tile, find_slot, size, type);
  };
  fetch(true, cached.key(spans.begin_of(first_span)), spans.begin_of(first_span));
  setting::stores() ? place_queries(p, units, turning, warp(), queries)
                    : load_queries(p, units, queries);

  Weighting merged[2] = {units.first_weighting(own_units[0]), units.first_weighting(own_units[1])};
#pragma unroll 1
  for (int span = first_span; span < end_span; ++span) {
    TileSoftmax softmax;
    // The values arrive while the keys are used, and the next keys while the values are.
#pragma unroll 1
    for (int position = spans.begin_of(span); position < spans.end_of(span);
         position += tile_slots()) {
      const std::byte* cached_values = cached.value(position);
      const bool has_more = position + tile_slots() < spans.end_of(end_span - 1);
      const std::byte* next_keys = cached.key(has_more ? position + tile_slots() : position);
      await_copies();
      __syncthreads();
      fetch(false, cached_values, position);
      if (position < warp_end) {
        softmax.weigh(p, queries + first_unit * key_row_bytes(), keys, position, views);
      }
      await_copies();
      __syncthreads();
      if (has_more) fetch(true, next_keys, position + tile_slots());
      if (position < warp_end) softmax.add_values(values + 2 * first_channel);
    }
#pragma unroll
    for (int own = 0; own < 2; ++own) {
      const Weighting weighting = softmax.weighting(own);
      if (own_units[own] >= units.count()) continue;
      if (is_split) {
        store_part(softmax, own, weighting, first_channel, part_of(p, span, own_units[own]));
        continue;
      }
      const SpanMerge merge(merged[own], weighting);
      merge_into(softmax, own, merge, span == 0,
                 span + 1 == end_span ? __fdividef(1, merged[own].total) : 1, first_channel,
                 units.out(own_units[own]));
    }
  }
  if (is_split) merge_if_last(p, units, spans.count);
}

}  // namespace suri::cuda
