#pragma once

// Kernels that work along one row.

#include "backends/cpu/kernels/math.h"

namespace suri::cpu::SURI_ISA {

inline void finish(const Epilogue& epilogue, const float* sums, const float* gate_sums,
                   int tokens) {
  const Epilogue e = epilogue;  // a copy cannot alias the stores
  for (int i = 0; i < tokens * kParts; ++i) {
    const int channel = i % kParts * kLanes;
    const size_t at = i / kParts * e.stride + channel;
    auto y = load<Floats>(sums + i * kLanes);
    if (e.bias != nullptr) y += load_some(e.bias + channel, e.channels - channel);
    if (gate_sums != nullptr) {
      auto gate = load<Floats>(gate_sums + i * kLanes);
      if (e.gate_bias != nullptr) gate += load_some(e.gate_bias + channel, e.channels - channel);
      if (e.activation == Activation::clamped_silu) {
        y = splat(kClampedLimit) < y ? splat(kClampedLimit) : y;
        y = larger_or_second(splat(-kClampedLimit), y) + 1;
      }
      y *= activate(e.activation, gate);
    } else {
      y = e.scale * activate(e.activation, y * e.inner_scale);
      if (e.residual != nullptr) y += load<Floats>(e.residual + at);
    }
    store(e.out + at, y);
  }
}

inline void normalize(const NormPart& part, const float* in, const float* residual, float* out) {
  const Normalizer& norm = part.normalizer;
  const int width = part.width;
  const float scale = part.scale;
  float mean = 0;
  if (norm.kind == Normalizer::Kind::layer) {
    const float total = ordered_sum(width, [&](Floats sum, int i, int lanes) SURI_INLINE_LAMBDA {
      return sum + load_some(in + i, lanes);
    });
    mean = total / static_cast<float>(width);
  }
  const float squares = ordered_sum(width, [&](Floats sum, int i, int lanes) SURI_INLINE_LAMBDA {
    const Floats x = load_some(in + i, lanes, mean) - mean;
    return multiply_add(x, x, sum);
  });
  const float inverse = 1 / std::sqrt(squares / static_cast<float>(width) + norm.epsilon);
  const float* gain = &norm.gain[part.first];
  const float* bias = norm.bias.empty() ? nullptr : &norm.bias[part.first];
  for_vectors(width, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    Floats y = (load_some(in + i, lanes) - mean) * inverse * load_some(gain + i, lanes);
    if (bias != nullptr) y += load_some(bias + i, lanes);
    if (residual != nullptr) y += load_some(residual + i, lanes);
    store_some(out + i, lanes, y * scale);
  });
}

inline void add_scaled(float* sum, float scale, const float* term, int count) {
  for_vectors(count, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    store_some(sum + i, lanes,
               multiply_add(splat(scale), load_some(term + i, lanes), load_some(sum + i, lanes)));
  });
}

inline void activate_row(Activation activation, const float* in, float* out, int count) {
  for_vectors(count, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    store_some(out + i, lanes, activate(activation, load_some(in + i, lanes)));
  });
}

inline void gate_row(Activation activation, const float* gates, bool is_one_gate, const float* in,
                     const float* residual, float* out, int count) {
  const Floats only = activate(activation, splat(*gates));
  for_vectors(count, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    Floats y = load_some(in + i, lanes) *
               (is_one_gate ? only : activate(activation, load_some(gates + i, lanes)));
    if (residual != nullptr) y += load_some(residual + i, lanes);
    store_some(out + i, lanes, y);
  });
}

struct Exponentials {
  float largest;
  float total;
};

/// Replaces each score by the exponential of its distance below the largest.
SURI_INLINE Exponentials exponentiate(float* scores, int count) {
  Floats maxima = splat(-kInfinity);
  for_vectors(count, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    maxima = larger_or_second(load_some(scores + i, lanes, -kInfinity), maxima);
  });
  const float largest = reduce(maxima, Larger());
  const float total = ordered_sum(count, [&](Floats sum, int i, int lanes) SURI_INLINE_LAMBDA {
    const Floats weights = bounded_exponential(load_some(scores + i, lanes, -kInfinity) - largest);
    store_some(scores + i, lanes, weights);
    return sum + weights;
  });
  return {largest, total};
}

inline void softmax(float* scores, int count) {
  const float total = exponentiate(scores, count).total;
  for_vectors(count, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    store_some(scores + i, lanes, load_some(scores + i, lanes) / total);
  });
}

inline void rotate(Rotation::Pairing pairing, const float* turns, int pairs, float* head) {
  const float* cosines = turns;
  const float* sines = turns + 2 * pairs;
  if (pairing == Rotation::Pairing::adjacent) {
    for_vectors(2 * pairs, [&](int i, int lanes) SURI_INLINE_LAMBDA {
      const Floats x = load_some(head + i, lanes);
      const Floats partner = swap_lanes<1>(x);
      store_some(head + i, lanes,
                 x * load_some(cosines + i, lanes) + partner * load_some(sines + i, lanes));
    });
    return;
  }
  for_vectors(pairs, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    const Floats x = load_some(head + i, lanes);
    const Floats y = load_some(head + pairs + i, lanes);
    const Floats cosine = load_some(cosines + i, lanes);
    const Floats sine = load_some(sines + pairs + i, lanes);
    store_some(head + i, lanes, x * cosine - y * sine);
    store_some(head + pairs + i, lanes, y * cosine + x * sine);
  });
}

inline bool to_halves(const float* values, int count, Half* halves) {
  constexpr int32_t kInfinityBits = 0x7F800000;
  Ints largest{};
  for_vectors(count, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    Floats x = load_some(values + i, lanes);
    largest = Larger()(largest, as<Ints>(absolute(x)));
    x = x < splat(State::kLargest) ? x : splat(State::kLargest);
    store_halves(halves + i, Larger()(x, splat(-State::kLargest)));
  });
  return reduce(largest, Larger()) <= kInfinityBits;
}

inline void decode_strip(const int8_t* levels, const Half* scales, bool scale_per_line, int lines,
                         Half* halves) {
  std::array<float, kPageTokens> steps;
  for (int i = 0; i < (scale_per_line ? lines : kStripRows); i += kLanes) {
    store(&steps[i], load_floats(scales + i));
  }
  for (int line = 0; line < lines; ++line) {
    SURI_UNROLL
    for (int lane = 0; lane < kStripRows; lane += kLanes) {
      const Floats step = scale_per_line ? splat(steps[line]) : load<Floats>(&steps[lane]);
      const int at = line * kStripRows + lane;
      store_halves(halves + at, to_floats(widen(levels + at)) * step);
    }
  }
}

}  // namespace suri::cpu::SURI_ISA
