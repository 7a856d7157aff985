#pragma once

// Choosing experts, grouping tokens by them, and summing their results.

#include "backends/cuda/kernels/activation.cuh"

namespace suri::cuda {

SURI_SETTING(by_sigmoid)
SURI_SETTING(has_bias)
/// Whether some groups of experts are passed over.
SURI_SETTING(limits_groups)

/// How many of `count` keys beat the one at `index`. With a thread for each key, that ranks them
/// without a round of maxima for each choice.
SURI_DEVICE int place_of(const uint32_t* keys, int count, int index) {
  const uint32_t own = keys[index];
  int place = 0;
#pragma unroll 8
  for (int other = 0; other < count; ++other) {
    place += keys[other] > own || (keys[other] == own && other < index);
  }
  return place;
}

/// Gives the lowest key to the experts outside the best groups. The groups' keys follow theirs.
SURI_DEVICE void pass_over_groups(const RouteParameters& p, uint32_t* keys) {
  uint32_t* group_keys = keys + p.count;
  const int size = p.count / p.groups;
  for (int group = threadIdx.x; group < p.groups; group += kRowThreads) {
    uint32_t best = 0;
    uint32_t second = 0;
    for (int e = group * size; e < (group + 1) * size; ++e) {
      second = max(second, min(best, keys[e]));
      best = max(best, keys[e]);
    }
    group_keys[group] = ordered_bits(from_ordered_bits(best) + from_ordered_bits(second));
  }
  __syncthreads();
  for (int e = threadIdx.x; e < p.count; e += kRowThreads) {
    if (place_of(group_keys, p.groups, e / size) >= p.used_groups) keys[e] = 0;
  }
  __syncthreads();
}

/// A block takes a row.
SURI_KERNEL(kRowThreads) route(const __grid_constant__ RouteParameters p) {
  if (!await_row(p.rows)) return;
  const float* scores = row_of(p.scores, blockIdx.x, p.count);
  const auto for_experts = [&](auto function) {
#pragma unroll 1
    for (int e = threadIdx.x; e < p.count; e += kRowThreads) function(e);
  };
  // Otherwise the scores have the same order, and have not been rounded.
  const bool ranks_chances = setting::has_bias() || setting::limits_groups();

  float largest = -INFINITY;
  float divisor = 1;
  if (!setting::by_sigmoid()) {
    for_experts([&](int e) { largest = max(largest, scores[e]); });
    largest = reduce_block(largest, Largest{});
    if (ranks_chances || !p.renormalize) {
      float sum = 0;
      for_experts([&](int e) { sum += __expf(scores[e] - largest); });
      divisor = reduce_block(sum, Sum{});
    }
  }
  const auto chance = [&](int e) {
    return setting::by_sigmoid() ? times_sigmoid(1, scores[e])
                                 : __fdividef(__expf(scores[e] - largest), divisor);
  };

  uint32_t* keys = &at<uint32_t>(shared_memory + kReduceBytes);
  for_experts([&](int e) {
    keys[e] =
        ordered_bits(ranks_chances ? chance(e) + (setting::has_bias() ? p.bias[e] : 0) : scores[e]);
  });
  __syncthreads();
  if (setting::limits_groups()) pass_over_groups(p, keys);

  float* shares = row_of(p.shares, blockIdx.x, p.chosen);
  float total = 0;
  for_experts([&](int e) {
    const int place = place_of(keys, p.count, e);
    if (place >= p.chosen) return;
    const float share = chance(e);
    row_of(p.experts, blockIdx.x, p.chosen)[place] = static_cast<float>(e);
    shares[place] = share;
    total += share;
  });
  if (!p.renormalize) return;
  total = reduce_block(total, Sum{}) + kLeastShares;
  for (int k = threadIdx.x; k < p.chosen; k += kRowThreads) {
    shares[k] = __fdividef(shares[k], total);
  }
}

/// One block. An expert's pairs come in no set order, as a row's result does not depend on its
/// place in a tile.
SURI_KERNEL(kRowThreads) group_experts(const __grid_constant__ GroupParameters p) {
  const int pairs = count_of(p.pairs);
  int* counts = &at<int>(shared_memory);
  int* places = counts + p.count;
  for (int e = threadIdx.x; e < p.count; e += kRowThreads) counts[e] = 0;
  await_previous_kernel();
  __syncthreads();
  for (int i = threadIdx.x; i < pairs; i += kRowThreads) {
    atomicAdd(&counts[static_cast<int>(p.experts[i])], 1);
  }
  __syncthreads();
  const int shift = __ffs(p.tile_tokens) - 1;
  for (int e = threadIdx.x; e < p.count; e += kRowThreads) {
    int first = 0;
    int tile = 0;
    for (int earlier = 0; earlier < e; ++earlier) {
      first += counts[earlier];
      tile += (counts[earlier] + p.tile_tokens - 1) >> shift;
    }
    places[e] = first;
    for (int done = 0; done < counts[e]; done += p.tile_tokens) {
      p.groups.tiles[tile++] = {e, first + done, min(p.tile_tokens, counts[e] - done)};
    }
    if (e == p.count - 1) *p.groups.tile_count = tile;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < pairs; i += kRowThreads) {
    p.groups.pairs[atomicAdd(&places[static_cast<int>(p.experts[i])], 1)] = i;
  }
}

SURI_KERNEL(kRowThreads) mix_experts(const __grid_constant__ MixParameters p) {
  if (!await_row(p.rows)) return;
  for (int first = 4 * threadIdx.x; first < p.width; first += 4 * kRowThreads) {
    float4 sum{};
#pragma unroll 4
    for (int k = 0; k < p.chosen; ++k) {
      const int pair = blockIdx.x * p.chosen + k;
      sum = sum + load_quad(row_of(p.results, pair, p.width), first, p.width) *
                      (p.scale * p.shares[pair]);
    }
    if (p.residual != nullptr) {
      sum = sum + load_quad(row_of(p.residual, blockIdx.x, p.width), first, p.width);
    }
    store_quad(row_of(p.out, blockIdx.x, p.width), first, p.width, sum);
  }
}

}  // namespace suri::cuda
