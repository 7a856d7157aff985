#pragma once

// Attention over one span. Keys and values are strips of halves, so both products are the float
// matrix kernel. A position that a query cannot see adds an exact zero to each of its sums, and
// sums follow absolute positions, so a query's bits do not depend on the others in its tile.

#include "backends/cpu/kernels/float_matrix.h"
#include "backends/cpu/kernels/rows.h"

namespace suri::cpu::SURI_ISA {

/// Turns a query's scores in [begin, end) into weights, and notes their largest and their total.
SURI_INLINE void weigh(float* scores, int begin, int end, Visible visible, float soft_cap,
                       const DistanceBias* bias, float* fields) {
  if (visible.begin >= visible.end) {
    std::fill(scores + begin, scores + end, 0.0F);
    fields[kLargestScore] = -kInfinity;
    fields[kTotal] = 0;
    return;
  }
  if (soft_cap > 0) {
    for (int i = begin; i < end; i += kLanes) {
      store(scores + i, soft_cap * hyperbolic_tangent(load<Floats>(scores + i) / soft_cap));
    }
  }
  if (bias != nullptr) {
    for (int i = visible.begin; i < visible.end; ++i) {
      scores[i] += bias->at_own[std::clamp(i - bias->own_position, -bias->reach, bias->reach)];
    }
  }
  std::fill(scores + begin, scores + visible.begin, -kInfinity);
  std::fill(scores + visible.end, scores + end, -kInfinity);
  const Exponentials result = exponentiate(scores + begin, end - begin);
  fields[kLargestScore] = result.largest;
  fields[kTotal] = result.total;
}

inline void attend(const SpanQueries& span, const SpanPages& pages, float* partials) {
  constexpr size_t kScoreStride = kSpanTokens + kCacheLineFloats;
  const size_t key_size = span.key_size;
  const size_t value_size = span.value_size;
  const size_t padded = padded_width(span.value_size);
  const size_t stride = partial_floats(span.value_size);
  alignas(kCacheLine) std::array<float, kFloatTile * kScoreStride> scores;
  const auto keys_at = [&](int at) {
    return pages.keys[at / kPageTokens] + at % kPageTokens * key_size;
  };
  const auto values_at = [&](int at, size_t channel) {
    return pages.values[at / kPageTokens] + channel * kPageTokens + at % kPageTokens * kStripRows;
  };

  for (int first = 0; first < span.count; first += kFloatTile) {
    const int count = std::min(kFloatTile, span.count - first);
    const Visible* visible = span.visible + first;
    float* out = partials + first * stride;

    // The positions that any query of the tile sees, and the whole strips around them.
    Visible seen{kSpanTokens, 0};
    for (int i = 0; i < count; ++i) {
      if (visible[i].begin >= visible[i].end) continue;
      seen = {std::min(seen.begin, visible[i].begin), std::max(seen.end, visible[i].end)};
    }
    if (seen.end == 0) seen.begin = 0;
    const int begin = seen.begin / kStripRows * kStripRows;
    const int end = round_up(seen.end, kStripRows);

    for (int at = begin; at < end; at += kStripRows) {
      const Half* next =
          at + kStripRows < end ? keys_at(at + kStripRows) : values_at(seen.begin, 0);
      multiply_floats(
          FloatProduct<Half>{keys_at(at), span.key_size, next, span.queries + first * key_size,
                             key_size, &scores[at], kScoreStride},
          count);
    }
    for (int i = 0; i < count; ++i) {
      weigh(&scores[i * kScoreStride], begin, end, visible[i], span.soft_cap,
            span.biases != nullptr ? &span.biases[first + i] : nullptr, out + i * stride + padded);
    }
    for (int at = seen.begin; at < seen.end;) {
      const int tokens = std::min(kPageTokens - at % kPageTokens, seen.end - at);
      for (size_t channel = 0; channel < value_size; channel += kStripRows) {
        const void* next = channel + kStripRows < value_size ? values_at(at, channel + kStripRows)
                           : at + tokens < seen.end          ? values_at(at + tokens, 0)
                                                             : pages.next_keys;
        multiply_floats(FloatProduct<Half>{values_at(at, channel), tokens, next, &scores[at],
                                           kScoreStride, out + channel, stride, at == seen.begin},
                        count);
      }
      at += tokens;
    }
  }
}

inline void merge(float* partials, const float* later, int count, int value_size) {
  const int padded = padded_width(value_size);
  const int stride = partial_floats(value_size);
  for (int query = 0; query < count; ++query, partials += stride, later += stride) {
    float* fields = partials + padded;
    const float* later_fields = later + padded;
    if (later_fields[kTotal] == 0) continue;  // the query sees nothing of that span
    if (fields[kTotal] == 0) {
      std::copy_n(later, stride, partials);
      continue;
    }
    const float largest = std::max(fields[kLargestScore], later_fields[kLargestScore]);
    const Floats shares =
        exponential(Floats{fields[kLargestScore], later_fields[kLargestScore]} - largest);
    for (int i = 0; i < value_size; i += kLanes) {
      store(partials + i, multiply_add(load<Floats>(later + i), splat(shares[1]),
                                       load<Floats>(partials + i) * shares[0]));
    }
    fields[kLargestScore] = largest;
    fields[kTotal] = fields[kTotal] * shares[0] + later_fields[kTotal] * shares[1];
  }
}

}  // namespace suri::cpu::SURI_ISA
