#pragma once

// The product for up to eight rows, which is all about reading the weights at full speed. A thread
// takes one slice of one row of a strip, and keeps several pieces on their way from memory. A block
// goes through many items, so that preparing its own input costs little.

#include "backends/cuda/kernels/prepare.cuh"
#include "backends/cuda/kernels/product.cuh"

namespace suri::cuda {

/// The pieces that a thread loads ahead.
SURI_SETTING(ahead)

inline constexpr int kMostAhead = 4;

/// Prepared rows and their sums. `InShared` lets the compiler know which memory they are in.
template <bool InShared>
struct StripRows {
  static constexpr int kMost = InShared ? kMostSelfPreparedTokens : kMostStripTokens;

  template <class Function>
  SURI_DEVICE static void for_tokens(Function function) {
#pragma unroll
    for (int token = 0; token < kMost; ++token) {
      if (token < setting::tokens()) function(token);
    }
  }

  SURI_DEVICE const std::byte* row(int token) const {
    return first + 128 * uint64_t{offsets[token]};
  }

  SURI_DEVICE void add_floats(const Piece& piece, int index) {
    for_float_quads(piece, index, [&](int column, float4 w) {
      for_tokens([&](int token) {
        const float4 x = at<float4>(row(token) + 4 * column);
        sums[token] = fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, sums[token]))));
      });
    });
  }

  SURI_DEVICE void add_chunk(const Piece& piece, int index) {
    int4 levels[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      levels[h] = make_int4(quad_levels(piece, 4 * h), quad_levels(piece, 4 * h + 1),
                            quad_levels(piece, 4 * h + 2), quad_levels(piece, 4 * h + 3));
    }
    const Factors factors = factors_of(piece, level_shift());
    for_tokens([&](int token) {
      const int4* x = &at<int4>(row(token) + kChunkColumns * index);
      const auto [scale, input_sum] = at<float2>(row(token) + padded_columns + 8 * index);
      const auto add = [&, scale = scale](int h, int product, float group_sum) {
        sums[token] = add_group(sums[token], static_cast<float>(product) * factors.steps[h],
                                factors.offsets[h], scale, group_sum);
      };
      const int4 halves[2] = {x[0], x[1]};
      const int first_product = dot(levels[0], halves[0], 0);
      if (setting::groups() == 1) {
        return add(0, dot(levels[1], halves[1], first_product), input_sum);
      }
      constexpr int kOnes = 0x01010101;
      const auto first_sum = static_cast<float>(dot({kOnes, kOnes, kOnes, kOnes}, halves[0], 0));
      add(0, first_product, first_sum);
      add(1, dot(levels[1], halves[1], 0), input_sum - first_sum);
    });
  }

  SURI_DEVICE static int dot(int4 a, int4 b, int sum) {
    return __dp4a(a.w, b.w, __dp4a(a.z, b.z, __dp4a(a.y, b.y, __dp4a(a.x, b.x, sum))));
  }

  const std::byte* first;
  int padded_columns;
  uint32_t offsets[kMost];  // in 128s, to save registers
  float sums[kMost];
};

using StripItem = Item<kStripItemStrips>;

/// Adds up the slices, in order. `slice_sums` is by token, strip, slice and row.
SURI_DEVICE void finish_strips(const Product& p, const Tile& tile, const StripItem& item,
                               const float* slice_sums) {
  // A warp takes a token, and each lane one channel.
  const int token = warp();
  if (token >= tile.count()) return;
  const int row = tile.output_row(token);
  const Finisher<float> finisher(p, item.part(), tile.matrix(), item.first_channel() + lane());
  const float operand = finisher.operand(row);

  const float* own = slice_sums + token * kRowThreads + lane() / kStripRows * kSlices * kStripRows +
                     lane() % kStripRows;
  float total = 0;
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) total += own[slice * kStripRows];
  const float partner_total = __shfl_xor_sync(kAllLanes, total, kStripRows);
  if (lane() < item.output_strips() * kStripRows) {
    finisher.store(row, total, partner_total, operand);
  }
}

SURI_DEVICE int own_slice_begin(const Product& p) {
  return threadIdx.x / kStripRows % kSlices * p.slice_pieces;
}

SURI_DEVICE const std::byte* own_strip(const Product& p, const Tile& tile, int item) {
  return StripItem(p, item).strip(threadIdx.x / (kStripRows * kSlices), tile.matrix());
}

/// Asks the cache for a block's weights, some stretches before it loads them.
class StripPrefetcher {
 public:
  /// Returns false if nothing was left to ask for.
  SURI_DEVICE bool ask(const Product& p, const Tile& tile) {
    if (item_ >= p.items) return false;
    const int begin = own_slice_begin(p);
    if (threadIdx.x % kStripRows == 0 && setting::sm() >= 90) {
      if (p.slice_pieces > p.stretch_pieces) {
        const int end = min(p.pieces, begin + min(p.slice_pieces, done_ + p.stretch_pieces));
        prefetch_pieces(own_strip(p, tile, item_), begin + done_, end, p.pieces);
      } else if (begin == 0) {
        prefetch(own_strip(p, tile, item_), p.strip_bytes);  // requests go one by one, so make few
      }
    }
    done_ += p.stretch_pieces;
    if (done_ >= p.slice_pieces) {
      done_ = 0;
      item_ += gridDim.y;
    }
    return true;
  }

 private:
  int item_ = blockIdx.y;
  int done_ = 0;
};

template <bool Prepares>
SURI_DEVICE void multiply_strips(const Product& p) {
  const Tile tile(p, blockIdx.x);
  if (tile.count() <= 0) return await_previous_kernel();
  const int row = threadIdx.x % kStripRows;
  const int begin = own_slice_begin(p);
  const int end = min(p.pieces, begin + p.slice_pieces);
  const std::byte* strip = own_strip(p, tile, blockIdx.y);
  StripPrefetcher prefetcher;
#pragma unroll 1
  for (int i = 0; i < p.stretches_ahead; ++i) prefetcher.ask(p, tile);
  if (Prepares && threadIdx.x == 0) prefetch_gain(p.input.norm, p.input.columns);
  Piece ahead[kMostAhead] = {};
#pragma unroll
  for (int i = 0; i < kMostAhead; ++i) {
    if (i < setting::ahead() && begin + i < end) {
      ahead[i] = load_piece(strip, row, begin + i, p.pieces);
    }
  }
  p.follows ? see_kernels_before_previous() : await_previous_kernel_alone();
  if (p.is_followed) admit_next_kernel();
  // The next kernel's weights follow this one's without a pause, and are not in their way.
  const auto keep_memory_busy = [&] {
    if (!prefetcher.ask(p, tile)) admit_next_kernel();
  };
  keep_memory_busy();

  std::byte* own_rows = shared_memory + strip_input_offset(setting::tokens());
  StripRows<Prepares> rows{Prepares ? own_rows : p.input.prepared, p.input.padded_columns};
  rows.for_tokens([&](int token) {
    rows.offsets[token] = (Prepares ? token : tile.input_row(token)) * (p.input.row_bytes / 128);
  });
  if (Prepares) {
#pragma unroll 1
    for (int token = 0; token < setting::tokens(); ++token) {
      prepare_row<false>(p.input, tile.input_row(token), own_rows + token * p.input.row_bytes);
    }
    __syncthreads();
  }

  for (int item = blockIdx.y, turn = 0; item < p.items; item += gridDim.y, turn ^= 1) {
    int stretch_end = item == blockIdx.y ? p.stretch_pieces : 0;
    rows.for_tokens([&](int token) { rows.sums[token] = 0; });
#pragma unroll 1
    for (int done = 0; done < p.slice_pieces; done += setting::ahead()) {
      if (done >= stretch_end) {
        stretch_end += p.stretch_pieces;
        keep_memory_busy();
      }
      // Loading goes straight on into the next item.
      const int first = begin + done;
      int next = first + setting::ahead();
      if (done + setting::ahead() >= p.slice_pieces &&
          item + static_cast<int>(gridDim.y) < p.items) {
        strip = own_strip(p, tile, item + gridDim.y);
        next = begin;
      }
#pragma unroll
      for (int i = 0; i < kMostAhead; ++i) {
        if (i >= setting::ahead()) break;
        if (first + i < end) {
          is_quantized() ? rows.add_chunk(ahead[i], first + i)
                         : rows.add_floats(ahead[i], first + i);
        }
        if (next + i < end) ahead[i] = load_piece(strip, row, next + i, p.pieces);
      }
    }
    // With two sets of sums in turn, one barrier an item is enough.
    float* slice_sums =
        &at<float>(shared_memory + kReduceBytes) + turn * setting::tokens() * kRowThreads;
    rows.for_tokens(
        [&](int token) { slice_sums[token * kRowThreads + threadIdx.x] = rows.sums[token]; });
    if (p.follows) await_previous_kernel_alone();
    __syncthreads();
    finish_strips(p, tile, StripItem(p, item), slice_sums);
  }
}

SURI_KERNEL(kRowThreads, 1) product_strips(const __grid_constant__ Product p) {
  multiply_strips<false>(p);
}

/// Two blocks fit on a multiprocessor, so that the next kernel can start beside this one.
SURI_KERNEL(kRowThreads, 2) prepare_and_product_strips(const __grid_constant__ Product p) {
  multiply_strips<true>(p);
}

}  // namespace suri::cuda
