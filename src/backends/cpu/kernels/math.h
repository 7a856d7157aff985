#pragma once

// Float conversions and functions. All of the latter stand on one exponential.

#include "backends/cpu/kernels/vectors.h"

namespace suri::cpu::SURI_ISA {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

SURI_INLINE Floats load_floats(const float* from) { return load<Floats>(from); }
SURI_INLINE Floats load_floats(const BrainFloat* from) {
  return as<Floats>(widen(&from->bits) << 16);
}
SURI_INLINE Floats load_floats(const PowerOfTwo* from) {
  constexpr int32_t kSmallest = 0x00400000;  // 2^-127 is subnormal
  return as<Floats>(Larger()(widen(&from->bits) << 23, Ints{} + kSmallest));
}

SURI_INLINE Floats absolute(Floats x) { return as<Floats>(as<Ints>(x) & 0x7FFFFFFF); }

/// e^x, to about two ulps. It is exactly 1 at 0 and exactly 0 below -87, stays finite, and keeps
/// NaN.
SURI_INLINE Floats exponential(Floats x) {
  constexpr float kLowest = -87;
  constexpr float kHighest = 88;
  const Ints underflows = x < kLowest;
  x = splat(kHighest) < x ? splat(kHighest) : x;
  x = splat(kLowest) > x ? splat(kLowest) : x;
  // x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
  const Ints n = round_to_ints(x * 1.44269504F);
  Floats r = multiply_add(to_floats(n), splat(-0.693359375F), x);
  r = multiply_add(to_floats(n), splat(2.12194440e-4F), r);
  Floats series = splat(1.0F / 720);
  SURI_UNROLL
  for (const float coefficient : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = multiply_add(series, r, splat(coefficient));
  }
  const auto power = as<Floats>(((n & 0xFF) + 127) << 23 & 0x7F800000);
  return as<Floats>(as<Ints>(series * power) & ~underflows);
}

SURI_INLINE Floats hyperbolic_tangent(Floats x) { return 1 - 2 / (exponential(2 * x) + 1); }

/// The normal distribution function, from Abramowitz and Stegun's 7.1.26; its error is below 1e-7.
SURI_INLINE Floats normal_cdf(Floats x) {
  const Floats z = absolute(x) * 0.70710678F;
  const Floats t = 1 / multiply_add(z, splat(0.3275911F), splat(1));
  Floats series = splat(1.061405429F);
  SURI_UNROLL
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = multiply_add(series, t, splat(coefficient));
  }
  const Floats tail = 0.5F * series * t * exponential(-z * z);
  return x < 0 ? tail : 1 - tail;
}

SURI_INLINE Floats activate(Activation activation, Floats x) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::silu:
      return x / (1 + exponential(-x));
    case Activation::gelu_tanh:  // (1 + tanh u) / 2 is the logistic function of 2u
      return x / (1 + exponential(-1.59576912F * (x + 0.044715F * x * x * x)));
    case Activation::gelu_erf:
      return x * normal_cdf(x);
    case Activation::tanh:
      return hyperbolic_tangent(x);
  }
  return x;
}

}  // namespace suri::cpu::SURI_ISA
