#pragma once

// What the two tensor-core products share. A block multiplies eight strips, one a warp, by a tile
// of tokens, a stage of 128 columns at a time. Weights go from memory to the one warp that needs
// them; tokens go through shared memory.

#include "backends/cuda/kernels/product.cuh"
#include "backends/cuda/kernels/tensor_cores.cuh"

namespace suri::cuda {

/// A warp's sums, for each eight of at most `Most` tokens.
template <int Most>
struct TileSums {
  SURI_DEVICE float4& operator[](int i) { return eights[i]; }

  template <class Function>
  SURI_DEVICE static void for_each(Function function) {
#pragma unroll
    for (int i = 0; i < Most / 8; ++i) {
      if (Most == kWideTileTokens || 8 * i < setting::tokens()) function(i);
    }
  }

  float4 eights[Most / 8] = {};
};

using TileItem = Item<kTileStrips>;

/// Which of a product's results a block works on, and through which stages.
struct TileShare {
  SURI_DEVICE explicit TileShare(const Product& p)
      : result(blockIdx.x), item(p, blockIdx.x / p.tiles) {
    const int stages = p.input.padded_columns / kStageColumns;
    begin = stages * blockIdx.y / p.splits;
    end = stages * (blockIdx.y + 1) / p.splits;
  }

  int result;
  TileItem item;
  int begin;
  int end;
};

/// A panel has 128 bytes of each token. Their 16-byte cells are permuted by the token's number, so
/// that the same cell of eight tokens lies in different banks. Hopper knows this order too.
SURI_DEVICE int panel_offset(int token, int cell) { return 128 * token + 16 * (cell ^ token % 8); }

/// Calls `function(i, b)` for each eight tokens, with the `step`-th 32 bytes of their rows.
template <class Function>
SURI_DEVICE void for_token_fragments(const std::byte* panel, int step, Function function) {
  const std::byte* own = panel + panel_offset(b_row(), 2 * step + b_half());
#pragma unroll
  for (int i = 0; i < kMostTileTokens / 8; i += 2) {
    if (8 * i >= setting::tokens()) break;
    const uint4 b = load_fragments(own + 128 * 8 * i);
    function(i, uint2{b.x, b.y});
    function(i + 1, uint2{b.z, b.w});
  }
}

/// Brings the tokens in, two stages ahead. A stage of halves is two panels. One of bytes is a
/// panel, and then the scales and sums by chunk and token.
template <Form Input, int Most = kMostTileTokens>
class TokenStages {
 public:
  /// When this returns, the first stage may be read.
  SURI_DEVICE TokenStages(const Product& p, const Tile& tile, const TileShare& share)
      : p_(p), next_(share.begin), end_(share.end) {
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      if (i * kRoundTokens >= setting::tokens()) break;
      offsets_[i] = tile.input_row(token_of(i)) * (p.input.row_bytes / 128);
    }
    copy_next(0);
    copy_next(1);
    publish<1>();
  }

  SURI_DEVICE const std::byte* panel(int index = 0) const {
    return buffer(current_) + index * 128 * setting::tokens();
  }

  /// Call once during each stage, when the warp is done with the one before.
  SURI_DEVICE void fetch() {
    publish<0>();
    copy_next(current_ == 0 ? kStageBuffers - 1 : current_ - 1);
  }

  SURI_DEVICE void advance() { current_ = current_ == kStageBuffers - 1 ? 0 : current_ + 1; }

  SURI_DEVICE static std::byte* buffer(int index) {
    return shared_memory + index * stage_token_bytes(Input) * setting::tokens();
  }

 private:
  static constexpr int kRoundTokens = kTileThreads / 8;
  static constexpr int kRounds = Most / kRoundTokens;

  SURI_DEVICE static int token_of(int round) { return round * kRoundTokens + threadIdx.x / 8; }

  template <int Pending>
  SURI_DEVICE static void publish() {
    await_copies<Pending>();
    if (Input == Form::halves) {
      asm volatile(SURI_IF("warpgroups == 1", "fence.proxy.async.shared::cta;")::: "memory");
    }
    __syncthreads();
  }

  SURI_DEVICE void copy_next(int index) {
    const int cell = threadIdx.x % 8;
    const int tokens = setting::tokens();
    const int stage = next_++;
    std::byte* first = buffer(index);
    std::byte* second = first + 128 * tokens;
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      if (i * kRoundTokens >= tokens || stage >= end_) break;
      const int token = token_of(i);
      if (tokens < kRoundTokens && token >= tokens) break;
      const std::byte* row = p_.input.prepared + 128 * uint64_t{offsets_[i]};
      const int offset = panel_offset(token_of(0), cell) + 128 * kRoundTokens * i;
      if (Input == Form::halves) {
        copy_16_bytes(first + offset, row + 256 * stage + 16 * cell);
        copy_16_bytes(second + offset, row + 256 * stage + 16 * cell + 128);
        continue;
      }
      copy_16_bytes(first + offset, row + 128 * stage + 16 * cell);
      if (cell >= 4) continue;
      const std::byte* scales = row + p_.input.padded_columns;
      copy_8_bytes(second + 8 * (cell * tokens + token), scales + 8 * (4 * stage + cell));
    }
    end_copy_group();
  }

  const Product& p_;
  uint32_t offsets_[kRounds] = {};  // of rows, in 128s
  int next_;
  int end_;
  int current_ = 0;
};

/// Lane 4g + t takes chunk t of a stage, in rows g and g + 8. A chunk beyond the row stands for the
/// last, and meets the input's padding.
SURI_DEVICE int own_chunk(int stage, int chunks) {
  return min(4 * stage + fragment_column(), chunks - 1);
}

/// Keeps a warp's weights coming into the cache some stages before it loads them.
SURI_DEVICE void prefetch_stages(const Product& p, const TileShare& share, const std::byte* strip,
                                 int stage) {
  constexpr int kStages = 4;
  if ((stage - share.begin) % kStages != 0 || lane() != 0) return;
  const int stage_pieces = kStageColumns / piece_columns();
  const int first = stage == share.begin ? stage : stage + kStages;
  const int end = min(stage + 2 * kStages, share.end);
  prefetch_pieces(strip, first * stage_pieces, min(end * stage_pieces, p.pieces), p.pieces);
}

/// Where the columns are split, the last block to finish gets the sum of them all, in order.
template <int Most>
SURI_DEVICE bool gather_splits(const Product& p, int result, TileSums<Most>& sums) {
  if (p.splits == 1) return true;
  const int stride = setting::tokens() / 8 * kTileThreads;
  float4* parts =
      reinterpret_cast<float4*>(p.meeting.parts) + result * p.splits * stride + threadIdx.x;
  sums.for_each([&](int i) { parts[blockIdx.y * stride + i * kTileThreads] = sums[i]; });
  if (!is_last_to_arrive(p.meeting.counters + result, p.splits)) return false;
  sums.for_each([&](int i) { sums[i] = {}; });
#pragma unroll 1
  for (int split = 0; split < p.splits; ++split, parts += stride) {
    sums.for_each([&](int i) { sums[i] = sums[i] + __ldcg(parts + i * kTileThreads); });
  }
  return true;
}

/// The sums go through shared memory, to meet their partners and to be written in whole lines.
template <Form Input, int Most>
SURI_DEVICE void finish_tile(const Product& p, const Tile& tile, const TileShare& share,
                             TileSums<Most>& sums) {
  if (!gather_splits(p, share.result, sums)) return;
  float* by_token = &at<float>(shared_memory);
  float* own =
      by_token + 2 * fragment_column() * kSumsStride + warp() * kStripRows + fragment_row();
  __syncthreads();
  sums.for_each([&](int i) {
    float* first = own + 8 * i * kSumsStride;
    first[0] = sums[i].x;
    first[kSumsStride] = sums[i].y;
    first[8] = sums[i].z;
    first[kSumsStride + 8] = sums[i].w;
  });
  __syncthreads();

  constexpr int kTogether = Most / 32;
  const int quads = p.gated ? kTileChannels / 8 : kTileChannels / 4;
  const int stride = p.gated ? 8 * kTileThreads / kTileChannels : 4 * kTileThreads / kTileChannels;
  const int channel = 4 * (threadIdx.x & (quads - 1));
  const Finisher<float4> finisher(p, share.item.part(), tile.matrix(),
                                  share.item.first_channel() + channel);
#pragma unroll 1
  for (int first = threadIdx.x * stride / kTileThreads; first < tile.count();
       first += kTogether * stride) {
    int rows[kTogether];
    float4 operands[kTogether];
    float factors[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      rows[i] = tile.output_row(first + i * stride);
      operands[i] = finisher.operand(rows[i]);
      factors[i] =
          Input == Form::bytes
              ? 1
              : at<float>(tile.prepared_row(first + i * stride) + 2 * p.input.padded_columns);
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (first + i * stride >= tile.count()) break;
      const auto* row =
          reinterpret_cast<const float4*>(by_token + (first + i * stride) * kSumsStride);
      finisher.store(rows[i], row[channel / 4] * factors[i],
                     row[(channel ^ kTileChannels / 2) / 4] * factors[i], operands[i]);
    }
  }
}

}  // namespace suri::cuda
