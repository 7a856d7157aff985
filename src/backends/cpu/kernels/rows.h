#pragma once

// Kernels that work along one row.

#include "backends/cpu/kernels/math.h"

namespace suri::cpu::SURI_ISA {

inline void finish(const Epilogue& epilogue, const float* sums, const float* gate_sums,
                   int tokens) {
  const Epilogue e = epilogue;  // a copy cannot alias the stores
  for (int i = 0; i < tokens * kHalves; ++i) {
    const int channel = i % kHalves * kLanes;
    const size_t at = i / kHalves * e.stride + channel;
    auto y = load<Floats>(sums + i * kLanes);
    if (e.bias != nullptr) y += load_some(e.bias + channel, e.channels - channel);
    if (gate_sums != nullptr) {
      auto gate = load<Floats>(gate_sums + i * kLanes);
      if (e.gate_bias != nullptr) gate += load_some(e.gate_bias + channel, e.channels - channel);
      y *= activate(e.activation, gate);
    } else {
      y = e.scale * activate(e.activation, y * e.inner_scale);
      if (e.residual != nullptr) y += load<Floats>(e.residual + at);
    }
    store(e.out + at, y);
  }
}

inline void normalize(const Normalizer& norm, const float* in, const float* residual, float* out) {
  const auto width = static_cast<int>(norm.gain.size());
  float mean = 0;
  if (norm.kind == Normalizer::Kind::layer) {
    Floats sums{};
    for (int i = 0; i < width; i += kLanes) sums += load_some(in + i, width - i);
    mean = reduce(sums, Add()) / static_cast<float>(width);
  }
  Floats squares{};
  for (int i = 0; i < width; i += kLanes) {
    const Floats x = load_some(in + i, width - i, mean) - mean;
    squares = multiply_add(x, x, squares);
  }
  const float inverse =
      1 / std::sqrt(reduce(squares, Add()) / static_cast<float>(width) + norm.epsilon);
  const float* gain = norm.gain.data();
  const float* bias = norm.bias.empty() ? nullptr : norm.bias.data();
  for (int i = 0; i < width; i += kLanes) {
    Floats y = (load_some(in + i, width - i) - mean) * inverse * load_some(gain + i, width - i);
    if (bias != nullptr) y += load_some(bias + i, width - i);
    if (residual != nullptr) y += load_some(residual + i, width - i);
    store_some(out + i, width - i, y);
  }
}

inline void add_scaled(float* sum, float scale, const float* term, int count) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    store_some(sum + i, left,
               multiply_add(splat(scale), load_some(term + i, left), load_some(sum + i, left)));
  }
}

struct Exponentials {
  float largest;
  float total;
};

/// Replaces each score by the exponential of its distance below the largest.
SURI_INLINE Exponentials exponentiate(float* scores, int count) {
  Floats maxima = splat(-kInfinity);
  for (int i = 0; i < count; i += kLanes) {
    maxima = Larger()(load_some(scores + i, count - i, -kInfinity), maxima);
  }
  const float largest = reduce(maxima, Larger());
  Floats totals{};
  for (int i = 0; i < count; i += kLanes) {
    const Floats weights = exponential(load_some(scores + i, count - i, -kInfinity) - largest);
    store_some(scores + i, count - i, weights);
    totals += weights;
  }
  return {largest, reduce(totals, Add())};
}

inline void softmax(float* scores, int count) {
  const float total = exponentiate(scores, count).total;
  for (int i = 0; i < count; ++i) scores[i] /= total;
}

inline void rotate(Rotation::Pairing pairing, const float* turns, int pairs, float* head) {
  const float* cosines = turns;
  const float* sines = turns + 2 * pairs;
  if (pairing == Rotation::Pairing::adjacent) {
    for (int i = 0; i < 2 * pairs; i += kLanes) {
      const int left = 2 * pairs - i;
      const Floats x = load_some(head + i, left);
      const Floats partner = __builtin_shufflevector(x, x, 1, 0, 3, 2, 5, 4, 7, 6);
      store_some(head + i, left,
                 x * load_some(cosines + i, left) + partner * load_some(sines + i, left));
    }
    return;
  }
  for (int i = 0; i < pairs; i += kLanes) {
    const int left = pairs - i;
    const Floats x = load_some(head + i, left);
    const Floats y = load_some(head + pairs + i, left);
    const Floats cosine = load_some(cosines + i, left);
    const Floats sine = load_some(sines + pairs + i, left);
    store_some(head + i, left, x * cosine - y * sine);
    store_some(head + pairs + i, left, y * cosine + x * sine);
  }
}

inline bool to_halves(const float* values, int count, Half* halves) {
  constexpr int32_t kInfinityBits = 0x7F800000;
  Ints largest{};
  for (int i = 0; i < count; i += kLanes) {
    Floats x = load_some(values + i, count - i);
    largest = Larger()(largest, as<Ints>(absolute(x)));
    x = x < splat(State::kLargest) ? x : splat(State::kLargest);
    store_halves(halves + i, Larger()(x, splat(-State::kLargest)));
  }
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
