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
/// Only for scales, which are neither negative nor NaN.
SURI_INLINE Floats load_floats(const Float8* from) {
  const auto if_normal = as<Floats>((widen(&from->bits) << 20) + ((127 - 7) << 23));
  const Floats if_subnormal = if_normal + if_normal - 0x1p-6F;
  return if_subnormal < if_normal ? if_subnormal : if_normal;
}

SURI_INLINE Floats absolute(Floats x) { return as<Floats>(as<Ints>(x) & 0x7FFFFFFF); }

/// e^x for x up to 88, to about two ulps. It is exactly 1 at 0 and exactly 0 below -88, and keeps
/// NaN.
SURI_INLINE Floats bounded_exponential(Floats x) {
  x = larger_or_second(splat(-88), x);
  // x = n ln 2 + r. Floats near the shifter are one apart, so adding it rounds, and leaves in the
  // low bits n + 127: the exponent field of 2^n, or at the lowest x, of zero.
  constexpr float kShifter = 0x1.8p23F + 127;
  const Floats shifted = multiply_add(x, splat(1.44269504F), splat(kShifter));
  const Floats n = shifted - kShifter;
  // ln 2 is in two parts, so that the first product is exact.
  Floats r = multiply_add(n, splat(-0.693359375F), x);
  r = multiply_add(n, splat(2.12194440e-4F), r);
  Floats series = splat(1.0F / 720);
  SURI_UNROLL
  for (const float coefficient : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = multiply_add(series, r, splat(coefficient));
  }
  return series * as<Floats>(as<Ints>(shifted) << 23);
}

/// The same for any x. It stays finite.
SURI_INLINE Floats exponential(Floats x) {
  return bounded_exponential(splat(88) < x ? splat(88) : x);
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

/// ln(1 + e^x), to a few ulps.
SURI_INLINE Floats softplus(Floats x) {
  // ln(1 + e) is 2 artanh(z), and z is at most a third.
  const Floats e = bounded_exponential(-absolute(x));
  const Floats z = e / (2 + e);
  Floats series = splat(1.0F / 15);
  SURI_UNROLL
  for (const float odd : {13.0F, 11.0F, 9.0F, 7.0F, 5.0F, 3.0F, 1.0F}) {
    series = multiply_add(series, z * z, splat(1 / odd));
  }
  return (x < 0 ? Floats{} : x) + 2 * z * series;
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
    case Activation::sigmoid:
      return 1 / (1 + exponential(-x));
    case Activation::relu_squared:
      return x < 0 ? Floats{} : x * x;
    case Activation::clamped_silu:
      x = splat(kClampedLimit) < x ? splat(kClampedLimit) : x;
      return x / (1 + exponential(-1.702F * x));
  }
  return x;
}

}  // namespace suri::cpu::SURI_ISA
