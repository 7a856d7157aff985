#pragma once

// Rows of floats, four channels at a time. A quad is named by its first channel.

#include "backends/cuda/kernels/table.cuh"

namespace suri::cuda {

/// Whether every width that the kernel meets is a multiple of four, as in nearly all models.
SURI_SETTING(whole_quads)

template <class Function, class... Quads>
SURI_DEVICE float4 each(Function function, Quads... quads) {
  return {function(quads.x...), function(quads.y...), function(quads.z...), function(quads.w...)};
}

SURI_DEVICE float4 operator+(float4 a, float4 b) { return each(Sum{}, a, b); }
SURI_DEVICE float4 operator*(float4 a, float4 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}
SURI_DEVICE float4 all_four(float x) { return {x, x, x, x}; }
SURI_DEVICE float4 operator*(float4 a, float b) { return a * all_four(b); }
SURI_DEVICE float4 multiply_add(float4 a, float4 b, float4 c) {
  return each([](float x, float y, float z) { return fmaf(x, y, z); }, a, b, c);
}
SURI_DEVICE float sum_of(float4 q) { return (q.x + q.y) + (q.z + q.w); }

SURI_DEVICE uint32_t magnitude_bits(float4 q) {
  return max(max(magnitude_bits(q.x), magnitude_bits(q.y)),
             max(magnitude_bits(q.z), magnitude_bits(q.w)));
}

/// Channels beyond `width` are `rest`.
SURI_DEVICE float4 load_quad(const float* row, int first, int width, float rest = 0) {
  float4 quad = all_four(rest);
  if (first >= width) return quad;
  if (setting::whole_quads()) return *reinterpret_cast<const float4*>(row + first);
  quad.x = row[first];
  if (first + 1 < width) quad.y = row[first + 1];
  if (first + 2 < width) quad.z = row[first + 2];
  if (first + 3 < width) quad.w = row[first + 3];
  return quad;
}

SURI_DEVICE void store_quad(float* row, int first, int width, float4 quad) {
  if (first >= width) return;
  if (setting::whole_quads()) {
    *reinterpret_cast<float4*>(row + first) = quad;
    return;
  }
  row[first] = quad.x;
  if (first + 1 < width) row[first + 1] = quad.y;
  if (first + 2 < width) row[first + 2] = quad.z;
  if (first + 3 < width) row[first + 3] = quad.w;
}

/// The same, for where nvcc would merge the two paths and so make four stores of a whole quad.
SURI_DEVICE void store_unsplit_quad(float* row, int first, int width, float4 quad) {
  if (!setting::whole_quads()) return store_quad(row, first, width, quad);
  if (first < width) __stwb(reinterpret_cast<float4*>(row + first), quad);
}

/// Calls `use(first, load(first))` for this thread's share of a row's quads. `Threads` share them:
/// a block of `kRowThreads`, or a warp. Loads go together, since otherwise each would wait for the
/// last one's use.
template <int Together = 2, int Threads = kRowThreads, class Load, class Use>
SURI_DEVICE void for_quads(int width, Load load, Use use) {
  constexpr int kStride = 4 * Threads;
  const int thread = Threads == kWarp ? lane() : threadIdx.x;
#pragma unroll 1
  for (int first = 4 * thread; first < width; first += Together * kStride) {
    float4 quads[Together];
#pragma unroll
    for (int i = 0; i < Together; ++i) quads[i] = load(first + i * kStride);
#pragma unroll
    for (int i = 0; i < Together; ++i) {
      if (i == 0 || first + i * kStride < width) use(first + i * kStride, quads[i]);
    }
  }
}

/// A row that is normalised, if need be, as it is read. All the `Threads` construct it.
template <int Threads = kRowThreads>
class NormalizedRow {
 public:
  SURI_DEVICE NormalizedRow(const float* row, int width, const DeviceNormalizer& norm)
      : row_(row), width_(width), norm_(norm) {
    if (norm.gain == nullptr) return;
    if (norm.centres) mean_ = average([](float4 x) { return x; });
    factor_ = rsqrtf(average([](float4 x) { return x * x; }) + norm.epsilon);
  }

  /// Zeros beyond the row's end.
  SURI_DEVICE float4 operator()(int first) const {
    const float4 x = centred(first);
    if (norm_.gain == nullptr) return x;
    const float4 scaled = x * factor_ * load_quad(norm_.gain, first, width_);
    return norm_.bias == nullptr ? scaled : scaled + load_quad(norm_.bias, first, width_);
  }

  /// Calls `use(first, quad)` for this thread's share of `padded` channels.
  template <class Use>
  SURI_DEVICE void for_each(int padded, Use use) const {
    if (norm_.gain != nullptr) return for_quads<2, Threads>(padded, *this, use);
    // The longest rows have no norm, whose branches would keep their loads apart.
    for_quads<4, Threads>(
        padded, [&](int first) { return load_quad(row_, first, width_); }, use);
  }

 private:
  SURI_DEVICE float4 centred(int first) const {
    return load_quad(row_, first, width_, mean_) + all_four(-mean_);
  }

  template <class Term>
  SURI_DEVICE float average(Term term) const {
    float sum = 0;
    for_quads<2, Threads>(
        width_, [&](int first) { return centred(first); },
        [&](int, float4 x) { sum += sum_of(term(x)); });
    sum = Threads == kWarp ? reduce_lanes(sum, Sum{}) : reduce_block(sum, Sum{});
    return __fdividef(sum, static_cast<float>(width_));
  }

  const float* row_;
  int width_;
  const DeviceNormalizer& norm_;
  float mean_ = 0;
  float factor_ = 1;
};

}  // namespace suri::cuda
