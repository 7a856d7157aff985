#pragma once

// The arithmetic of attention: a warp's running softmax over tiles of slots, on tensor cores, and
// the merging of spans. Scores are powers of two. A masked slot adds an exact zero, so a unit's
// result does not depend on the units beside it.

#include "backends/cuda/kernels/quads.cuh"
#include "backends/cuda/kernels/rope.cuh"
#include "backends/cuda/kernels/tensor_cores.cuh"

namespace suri::cuda {

SURI_SETTING(soft_caps)
SURI_SETTING(has_distance_bias)
/// A tile has 2 to this power of slots.
SURI_SETTING(tile_shift)

/// Below any score, but finite, so that differences are never NaN.
inline constexpr float kNoScore = -1e30F;
inline constexpr float kLog2E = 1.44269504F;

SURI_DEVICE int tile_slots() { return 1 << setting::tile_shift(); }
SURI_DEVICE int key_row_bytes() { return attention_row_bytes(setting::key_size()); }
SURI_DEVICE int value_row_bytes() { return attention_row_bytes(setting::value_size()); }

/// The channels of a value that one warp sums.
SURI_DEVICE int warp_channels() {
  return padded_head(setting::value_size()) >> (is_wide(setting::value_size()) ? 1 : 0);
}

/// Calls `function(i)` for each 16 of `count` channels or slots, of which there are at most `Most`.
template <int Most, class Function>
SURI_DEVICE void for_steps(int count, Function function) {
#pragma unroll
  for (int i = 0; i < Most / 16; ++i) {
    if (16 * i < count) function(i);
  }
}

/// What masks and shifts a unit's scores.
struct Viewpoint {
  Visible visible;
  int position;
  /// The middle of its head's distance bias.
  const float* bias;
};

/// The largest score of a unit, and its sum of weights relative to that.
struct Weighting {
  float largest = kNoScore;
  float total = 0;
};

/// Adds a span to the spans before it.
class SpanMerge {
 public:
  SURI_DEVICE SpanMerge(Weighting& earlier, Weighting span) {
    const float largest = max(earlier.largest, span.largest);
    earlier_factor_ = exp2_fast(earlier.largest - largest);
    span_factor_ = exp2_fast(span.largest - largest);
    earlier = {largest, (*this)(earlier.total, span.total)};
  }

  SURI_DEVICE float operator()(float earlier, float span) const {
    return fmaf(earlier, earlier_factor_, span * span_factor_);
  }

 private:
  float earlier_factor_;
  float span_factor_;
};

/// Lane 4g + t has two units, g and g + 8, and columns 2t and 2t + 1 of each eight slots or
/// channels. The bounds on a tile and a head only keep the code short.
template <int MostSlots, int LargestHead>
class RunningSoftmax {
 public:
  /// Scores a tile of keys that starts at `position`. The rows are in shared memory.
  SURI_DEVICE void weigh(const AttentionParameters& p, const std::byte* queries,
                         const std::byte* keys, int position, const Viewpoint (&views)[2]) {
    float4 scores[MostSlots / 8] = {};
    queries += a_row() * key_row_bytes() + 16 * a_half();
    keys += b_row() * key_row_bytes() + 16 * b_half();
    for_steps<LargestHead>(setting::key_size(), [&](int step) {
      const uint4 a = load_fragments(queries + 32 * step);
      for_slot_steps([&](int i) {
        if (!can_meet(i, step)) return;
        const uint4 b = load_fragments(keys + 16 * i * key_row_bytes() + 32 * step);
        multiply_halves(scores[2 * i], a, {b.x, b.y});
        multiply_halves(scores[2 * i + 1], a, {b.z, b.w});
      });
    });
    float rescales[2];
#pragma unroll
    for (int unit = 0; unit < 2; ++unit) {
      rescales[unit] = weigh_unit(p, scores, unit, position, views[unit]);
    }
    for_slot_steps([&](int i) {
      const float4 first = scores[2 * i];
      const float4 second = scores[2 * i + 1];
      weights_[i] = {to_halves(first.x, first.y), to_halves(first.z, first.w),
                     to_halves(second.x, second.y), to_halves(second.z, second.w)};
    });
    const float4 rescale{rescales[0], rescales[0], rescales[1], rescales[1]};
    for_value_steps([&](int step) {
      sums_[2 * step] = sums_[2 * step] * rescale;
      sums_[2 * step + 1] = sums_[2 * step + 1] * rescale;
    });
  }

  /// `values` is the warp's first channel in the tile.
  SURI_DEVICE void add_values(const std::byte* values) {
    values += a_row() * value_row_bytes() + 16 * a_half();
    for_slot_steps([&](int i) {
      for_value_steps([&](int step) {
        if (!can_meet(i, step)) return;
        const uint4 b = load_transposed_fragments(values + 16 * i * value_row_bytes() + 32 * step);
        multiply_halves(sums_[2 * step], weights_[i], {b.x, b.y});
        multiply_halves(sums_[2 * step + 1], weights_[i], {b.z, b.w});
      });
    });
  }

  /// The whole warp calls this.
  SURI_DEVICE Weighting weighting(int unit) const {
    return {own_[unit].largest, reduce_lanes<4>(own_[unit].total, Sum{})};
  }

  /// Calls `function(channel, sums)` for the lane's pairs of channels in one of its units.
  /// Channels count from the warp's first.
  template <class Function>
  SURI_DEVICE void for_pairs(int unit, Function function) const {
    for_value_steps([&](int step) {
#pragma unroll
      for (int i = 2 * step; i < 2 * step + 2; ++i) {
        const float4 four = sums_[i];
        function(8 * i + 2 * fragment_column(),
                 unit == 0 ? float2{four.x, four.y} : float2{four.z, four.w});
      }
    });
  }

 private:
  static constexpr int kMostWarpChannels = is_wide(LargestHead) ? LargestHead / 2 : LargestHead;

  template <class Function>
  SURI_DEVICE static void for_slot_steps(Function function) {
    for_steps<MostSlots>(tile_slots(), function);
  }

  template <class Function>
  SURI_DEVICE static void for_value_steps(Function function) {
    for_steps<kMostWarpChannels>(warp_channels(), function);
  }

  /// Large heads have small tiles. Saying so here leaves less dead code for the driver to read.
  SURI_DEVICE static bool can_meet(int slot_step, int channel_step) {
    return 16 * slot_step < most_tile_slots(16 * (channel_step + 1));
  }

  /// Turns a unit's scores into weights, and returns what its earlier sums must be multiplied by.
  SURI_DEVICE float weigh_unit(const AttentionParameters& p, float4 (&scores)[MostSlots / 8],
                               int unit, int position, const Viewpoint& view) {
    const auto for_scores = [&](auto function) {
      for_slot_steps([&](int step) {
#pragma unroll
        for (int i = 2 * step; i < 2 * step + 2; ++i) {
          function(8 * i, unit == 0 ? scores[i].x : scores[i].z);
          function(8 * i + 1, unit == 0 ? scores[i].y : scores[i].w);
        }
      });
    };
    float scale = kLog2E * p.scale;
    if (setting::soft_caps()) {
      const float inner = __fdividef(p.scale, p.soft_cap);
      for_scores([&](int, float& score) { score = tanh_fast(score * inner); });
      scale = kLog2E * p.soft_cap;
    }
    for_scores([&](int, float& score) { score *= scale; });
    if (setting::has_distance_bias()) {
      const int distance = position + 2 * fragment_column() - view.position;
      for_scores([&](int slot, float& score) {
        const int nearest = max(-p.bias_reach, min(distance + slot, p.bias_reach));
        score = fmaf(kLog2E, view.bias[nearest], score);
      });
    }
    const Visible visible = view.visible;
    if (position < visible.begin || position + tile_slots() > visible.end) {
      const unsigned first = position + 2 * fragment_column() - visible.begin;
      const unsigned count = visible.end - visible.begin;
      for_scores([&](int slot, float& score) { score = first + slot < count ? score : -INFINITY; });
    }
    float largest = own_[unit].largest;
    for_scores([&](int, float& score) { largest = max(largest, score); });
    largest = reduce_lanes<4>(largest, Largest{});
    const float rescale = exp2_fast(own_[unit].largest - largest);
    float total = own_[unit].total * rescale;
    for_scores([&](int, float& score) { total += score = exp2_fast(score - largest); });
    own_[unit] = {largest, total};
    return rescale;
  }

  Weighting own_[2];  // with only this lane's share of the total
  uint4 weights_[MostSlots / 16] = {};
  float4 sums_[kMostWarpChannels / 8] = {};
};

}  // namespace suri::cuda
