#pragma once

// The three kernels of `ChooseBlocks`. Here a block is one of positions, and the grid's x is the
// row.

#include "backends/cuda/kernels/table.cuh"

namespace suri::cuda {

/// A row, and the keys of its sequence's blocks. A page is [channel][block].
struct ChoosingRow {
  /// Waits for the previous kernel.
  SURI_DEVICE explicit ChoosingRow(const ChoiceParameters& p)
      : p(p),
        row(p.first_row + blockIdx.x),
        end(row < p.table->rows[0] ? entries_of(p.table)[row].position + 1 : 0),
        blocks(end / p.block_size),
        in_page(kPageTokens / p.block_size) {
    await_previous_kernel();
  }

  SURI_DEVICE float* key(int block) const {
    const int page = page_table_of(p.table, row, p.page_table)[block / in_page];
    return row_of(p.pages, page, in_page * p.key_size) + block % in_page;
  }
  SURI_DEVICE float* scores() const { return row_of(p.scores, blockIdx.x, p.row_blocks); }

  const ChoiceParameters& p;
  int row;
  /// Its position plus one, or zero if the step lacks the row.
  int end;
  /// The whole ones.
  int blocks;
  int in_page;
};

SURI_KERNEL(kChoiceThreads) store_block_keys(const __grid_constant__ ChoiceParameters p) {
  const ChoosingRow own(p);
  if (own.end == 0 || own.end != own.blocks * p.block_size) return;
  float* key = own.key(own.blocks - 1);
#pragma unroll 1
  for (int i = threadIdx.x; i < p.key_size; i += kChoiceThreads) {
    key[i * own.in_page] = row_of(p.keys, own.row, p.key_size)[i];
  }
}

/// A thread takes a block. No score is negative or a NaN.
SURI_KERNEL(kChoiceThreads) score_blocks(const __grid_constant__ ChoiceParameters p) {
  constexpr int kTogether = 4;
  const ChoosingRow own(p);
  const int block = blockIdx.y * kChoiceThreads + threadIdx.x;
  if (own.blocks <= p.chosen || block >= own.blocks) return;
  const float* key = own.key(block);
  const float* queries = row_of(p.queries, own.row, p.heads * p.key_size);
  float score = 0;
#pragma unroll 1
  for (int first = 0; first < p.heads; first += kTogether) {
    float products[kTogether] = {};
#pragma unroll 8
    for (int channel = 0; channel < p.key_size; ++channel) {
      const float x = key[channel * own.in_page];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        // A head beyond the last stands for it.
        products[i] =
            fmaf(x, queries[min(first + i, p.heads - 1) * p.key_size + channel], products[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (first + i < p.heads && products[i] > 0) score += products[i];
    }
  }
  own.scores()[block] = score;
}

/// The sum of the terms of the threads before this one.
SURI_DEVICE int sum_before(int term, int* of_warps) {
  int before = 0;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int other = __shfl_xor_sync(kAllLanes, term, distance);
    if ((lane() & distance) != 0) before += other;
    term += other;
  }
  if (lane() == 0) of_warps[warp()] = term;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kChoiceThreads / kWarp; ++i) before += i < warp() ? of_warps[i] : 0;
  __syncthreads();
  return before;
}

/// The scores' bits have their order, so the least that is taken is found a byte at a time. Each
/// thread then lists those of one stretch of the blocks.
SURI_KERNEL(kChoiceThreads) choose_blocks(const __grid_constant__ ChoiceParameters p) {
  static_assert(kChoiceThreads == 256);  // one for each value of a byte
  const ChoosingRow own(p);
  if (own.end == 0) return;
  float* out = row_of(p.out, own.row, p.chosen);
  if (own.blocks <= p.chosen) {
#pragma unroll 1
    for (int i = threadIdx.x; i < p.chosen; i += kChoiceThreads) out[i] = static_cast<float>(i);
    return;
  }
  const auto* scores = reinterpret_cast<const uint32_t*>(own.scores());
  int* counts = reinterpret_cast<int*>(shared_memory);
  int* of_warps = counts + kChoiceThreads;
  int* found = of_warps + kChoiceThreads / kWarp;
  uint32_t least = 0;
  int wanted = p.chosen;  // and in the end, the ties to take
#pragma unroll 1
  for (int shift = 24; shift >= 0; shift -= 8) {
    const uint32_t own_digit = kChoiceThreads - 1 - threadIdx.x;
    counts[own_digit] = 0;
    __syncthreads();
    for (int block = threadIdx.x; block < own.blocks; block += kChoiceThreads) {
      const uint32_t digit = (scores[block] ^ least) >> shift;
      if (digit < kChoiceThreads) atomicAdd(counts + digit, 1);
    }
    __syncthreads();
    const int count = counts[own_digit];
    const int left = wanted - sum_before(count, of_warps);
    if (left > 0 && left <= count) {
      found[0] = static_cast<int>(own_digit);
      found[1] = left;
    }
    __syncthreads();
    least |= found[0] << shift;
    wanted = found[1];
  }

  const int each = ceil_div(own.blocks, kChoiceThreads);
  const int begin = threadIdx.x * each;
  const int end = min(own.blocks, begin + each);
  int above = 0;
  int ties = 0;
  for (int block = begin; block < end; ++block) {
    above += scores[block] > least ? 1 : 0;
    ties += scores[block] == least ? 1 : 0;
  }
  int earlier_ties = sum_before(ties, of_warps);
  out += sum_before(above, of_warps) + min(earlier_ties, wanted);
#pragma unroll 1
  for (int block = begin; block < end; ++block) {
    if (scores[block] > least || (scores[block] == least && earlier_ties++ < wanted))
      *out++ = static_cast<float>(block);
  }
}

}  // namespace suri::cuda
