#pragma once

// A part is what some of a unit's positions give: see `attention_part_floats`. Blocks that share
// units leave theirs in a `Meeting`, and the last to finish merges them.

#include "backends/cuda/kernels/attention_tiles.cuh"

namespace suri::cuda {

SURI_DEVICE float* part_of(const AttentionParameters& p, int span, int unit) {
  const int block = (blockIdx.x * gridDim.y + blockIdx.y) * gridDim.z + span;
  return row_of(p.meeting.parts, block * p.block_units + unit,
                attention_part_floats(setting::value_size()));
}

template <class Softmax>
SURI_DEVICE void store_part(const Softmax& softmax, int own, Weighting weighting, int first_channel,
                            float* part) {
  if (first_channel + 2 * fragment_column() == 0) {
    *reinterpret_cast<float2*>(part) = {weighting.largest, weighting.total};
  }
  softmax.for_pairs(own, [&](int channel, float2 sums) {
    *reinterpret_cast<float2*>(part + (4 + first_channel + channel)) = sums;
  });
}

/// Four channels of a unit, over the parts that have been added.
struct MergedQuad {
  /// `head` is the start of a part.
  SURI_DEVICE void add(float2 head, float4 own) {
    sums = each(SpanMerge(weighting, {head.x, head.y}), sums, own);
  }

  SURI_DEVICE void store(float* out, int quad) const {
    store_quad(out, quad * 4, setting::value_size(), sums * __fdividef(1, weighting.total));
  }

  Weighting weighting;
  float4 sums{};
};

/// The whole block calls this, once it has written its parts.
SURI_DEVICE void merge_if_last(const AttentionParameters& p, const Units& units, int spans) {
  if (!is_last_to_arrive(p.meeting.counters + blockIdx.x * gridDim.y + blockIdx.y, spans)) return;
  for_cells<4>(Team::block(), units.count(), setting::value_size(), [&](int unit, int quad) {
    MergedQuad merged{units.first_weighting(unit)};
#pragma unroll 8
    for (int span = 0; span < spans; ++span) {
      const float* part = part_of(p, span, unit);
      merged.add(__ldcg(reinterpret_cast<const float2*>(part)),
                 __ldcg(reinterpret_cast<const float4*>(part) + 1 + quad));
    }
    merged.store(units.out(unit), quad);
  });
}

}  // namespace suri::cuda
