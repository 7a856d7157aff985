#pragma once

// Puts a row of input into the `Form` that a product reads, and normalises it on the way.

#include "backends/cuda/kernels/quads.cuh"

namespace suri::cuda {

SURI_SETTING(form)

/// Eight lanes share a chunk.
SURI_DEVICE void prepare_bytes(const NormalizedRow<>& in, int padded, std::byte* out) {
  in.for_each(padded, [&](int first, float4 x) {
    const float largest = __uint_as_float(reduce_lanes<8>(magnitude_bits(x), Largest{}));
    const float4 steps = x * (largest > 1e-36F ? __fdividef(127, largest) : 0);
    const uint32_t levels =
        __byte_perm(__byte_perm(__float2int_rn(steps.x), __float2int_rn(steps.y), 0x40),
                    __byte_perm(__float2int_rn(steps.z), __float2int_rn(steps.w), 0x40), 0x5410);
    const int sum = reduce_lanes<8>(__dp4a(static_cast<int>(levels), 0x01010101, 0), Sum{});
    at<uint32_t>(out + first) = levels;
    if (first % gpu::kChunkColumns == 0) {
      at<float2>(out + padded + first / 4) = {largest * (1.0F / 127), static_cast<float>(sum)};
    }
  });
}

/// A power of two brings the row's largest to between 2^13 and 2^14, so any magnitude fits.
SURI_DEVICE void prepare_halves(const NormalizedRow<>& in, int padded, std::byte* out) {
  uint32_t largest = 0;
  in.for_each(padded, [&](int, float4 x) { largest = max(largest, magnitude_bits(x)); });
  const int exponent = max(static_cast<int>(reduce_block(largest, Largest{}) >> 23) - 13, 1);
  if (threadIdx.x == 0) at<float>(out + 2 * padded) = __int_as_float(exponent << 23);
  in.for_each(padded, [&](int first, float4 x) {
    x = x * __int_as_float((254 - exponent) << 23);
    const int chunk = first / gpu::kChunkColumns % 4;
    const int quad = first / 4 % 8;
    std::byte* pair = out + first / kStageColumns * 2 * kStageColumns + 32 * quad + 4 * chunk;
    at<uint32_t>(pair) = to_halves(x.x, x.y);
    at<uint32_t>(pair + 16) = to_halves(x.z, x.w);
  });
}

/// Called by a whole block of `kRowThreads`.
template <bool MayBeHalves>
SURI_DEVICE void prepare_row(const PrepareParameters& p, int row, std::byte* out) {
  const NormalizedRow<> in(row_of(p.in, row, p.columns), p.columns, p.norm);
  const int padded = p.padded_columns;
  const auto form = static_cast<Form>(setting::form());
  if (form == Form::bytes) {
    prepare_bytes(in, padded, out);
  } else if (MayBeHalves && form == Form::halves) {
    prepare_halves(in, padded, out);
  } else {
    in.for_each(padded, [&](int first, float4 x) { at<float4>(out + 4 * first) = x; });
  }
}

SURI_KERNEL(kRowThreads) prepare(const __grid_constant__ PrepareParameters p) {
  if (await_row(p.rows)) {
    prepare_row<true>(p, blockIdx.x, row_of(p.prepared, blockIdx.x, p.row_bytes));
  }
}

}  // namespace suri::cuda
