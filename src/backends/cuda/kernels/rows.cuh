#pragma once

// The operations that a block does to one row: Embed, Norm and Gather.

#include "backends/cuda/kernels/quads.cuh"
#include "backends/cuda/kernels/weights.cuh"

namespace suri::cuda {

/// Looks a row up in one table. The tokens' table sets the output, and the others add to it.
SURI_KERNEL(kRowThreads) embed(const __grid_constant__ EmbedParameters p) {
  using Index = EmbedParameters::Index;
  if (!await_row({p.table, RowSet::tokens})) return;
  const Entry& entry = entries_of(p.table)[blockIdx.x];
  const int index = p.index == Index::token      ? entry.token
                    : p.index == Index::position ? entry.position
                                                 : entry.token_type;
  const std::byte* strip = p.weights + uint64_t{p.strip_bytes} * (index / kStripRows);
  float* out = row_of(p.out, blockIdx.x, p.width);
  const auto put = [&](int first, float4 quad) {
    store_quad(
        out, first, p.width,
        p.index == Index::token ? quad * p.scale : quad * p.scale + load_quad(out, first, p.width));
  };
  for (int i = threadIdx.x; i < p.pieces; i += kRowThreads) {
    const Piece piece = load_piece(strip, index % kStripRows, i, p.pieces);
    if (!is_quantized()) {
      for_float_quads(piece, i, put);
      continue;
    }
    const Factors factors = factors_of(piece, level_shift());
#pragma unroll
    for (int quad = 0; quad < 8; ++quad) {
      const uint32_t levels = quad_levels(piece, quad);
      const auto weight = [&](int byte) {
        return fmaf(static_cast<int8_t>(levels >> 8 * byte), factors.steps[quad / 4],
                    factors.offsets[quad / 4]);
      };
      put(kChunkColumns * i + 4 * quad, {weight(0), weight(1), weight(2), weight(3)});
    }
  }
}

SURI_KERNEL(kRowThreads) normalize(const __grid_constant__ NormParameters p) {
  if (!await_row(p.rows)) return;
  const NormalizedRow in(row_of(p.in, blockIdx.x, p.width), p.width, p.norm);
  for_quads(
      p.width,
      [&](int first) {
        if (p.residual == nullptr) return in(first);
        return in(first) + load_quad(row_of(p.residual, blockIdx.x, p.width), first, p.width);
      },
      [&](int first, float4 x) {
        store_quad(row_of(p.out, blockIdx.x, p.width), first, p.width, x);
      });
}

SURI_KERNEL(kRowThreads) gather(const __grid_constant__ GatherParameters p) {
  if (!await_row(p.rows)) return;
  const Entry& entry = entries_of(p.rows.table)[blockIdx.x];
  const float* in = row_of(p.in, p.rows.set == RowSet::kept ? entry.kept : entry.scored, p.width);
  for_quads(
      p.width, [&](int first) { return load_quad(in, first, p.width); },
      [&](int first, float4 x) {
        store_quad(row_of(p.out, blockIdx.x, p.width), first, p.width, x);
      });
}

}  // namespace suri::cuda
