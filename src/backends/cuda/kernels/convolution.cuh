#pragma once

// The causal convolution. A block takes some channels (grid y) of a whole sequence (x), so one
// barrier puts all reads of a snapshot before all writes. A thread takes four channels through one
// stretch of the rows. A snapshot has the latest input first.

#include "backends/cuda/kernels/activation.cuh"

namespace suri::cuda {

SURI_SETTING(taps)

/// Calls `function(age)` for each tap, oldest first. The row's own input has age 0.
template <class Function>
SURI_DEVICE void for_ages(Function function) {
#pragma unroll
  for (int age = Convolution::kMostTaps - 1; age >= 0; --age) {
    if (age < setting::taps()) function(age);
  }
}

SURI_KERNEL(kConvolutionThreads) convolve(const __grid_constant__ ConvolutionParameters p) {
  if (static_cast<int>(blockIdx.x) >= p.table->sequences) return await_previous_kernel();
  const Entry& sequence = entries_of(p.table)[blockIdx.x];
  const int block_quads = kConvolutionThreads / p.stretches;
  const int first = 4 * (blockIdx.y * block_quads + threadIdx.x % block_quads);
  const int stretch_rows = ceil_div(sequence.sequence_rows, p.stretches);
  const int rows_before = threadIdx.x / block_quads * stretch_rows;
  const int begin = sequence.sequence_first_row + rows_before;
  const int end = begin + min(stretch_rows, sequence.sequence_rows - rows_before);
  const int start = sequence.sequence_snapshot;
  const auto load = [&](const float* rows, int row) {
    return load_quad(row_of(rows, row, p.width), first, p.width);
  };

  float4 taps[Convolution::kMostTaps] = {};
  for_ages([&](int age) { taps[age] = load(p.taps, setting::taps() - 1 - age); });
  const float4 bias = p.bias != nullptr ? load(p.bias, 0) : float4{};
  await_previous_kernel();

  // The inputs by age, as of the row before the next.
  float4 window[Convolution::kMostTaps] = {};
  for_ages([&](int age) {
    if (begin >= end || age == setting::taps() - 1) return;
    if (age < rows_before) {
      window[age] = load(p.in, begin - 1 - age);
    } else if (start != kNoPage) {
      window[age] = load(snapshot_of(p.snapshots, start), age - rows_before);
    }
  });
  __syncthreads();

  const auto advance = [&](int row, float4 input, int saved) {
    float4 sum = bias;
    for_ages([&](int age) {
      window[age] = age == 0 ? input : window[max(age - 1, 0)];
      sum = multiply_add(taps[age], window[age], sum);
    });
    store_unsplit_quad(row_of(p.out, row, p.width), first, p.width, activate(sum));
    if (saved == kNoPage) return;
    for_ages([&](int age) {
      if (age == setting::taps() - 1) return;
      store_unsplit_quad(row_of(snapshot_of(p.snapshots, saved), age, p.width), first, p.width,
                         window[age]);
    });
  };
  constexpr int kTogether = 4;
#pragma unroll 1
  for (int row = begin; row < end; row += kTogether) {
    float4 inputs[kTogether];
    int saved[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      inputs[i] = load(p.in, min(row + i, end - 1));
      saved[i] = entries_of(p.table)[min(row + i, end - 1)].saved_snapshot;
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (row + i < end) advance(row + i, inputs[i], saved[i]);
    }
  }
}

}  // namespace suri::cuda
