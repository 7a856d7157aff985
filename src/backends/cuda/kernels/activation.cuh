#pragma once

// The activation that a kernel is compiled for. Each keeps a NaN.

#include "backends/cuda/kernels/quads.cuh"

namespace suri::cuda {

SURI_SETTING(activation)

SURI_DEVICE Activation activation() { return static_cast<Activation>(setting::activation()); }

/// x * sigmoid(y)
SURI_DEVICE float times_sigmoid(float x, float y) { return __fdividef(x, 1 + __expf(-y)); }

SURI_DEVICE float activate(float x) {
  if (activation() == Activation::none) return x;
  if (activation() == Activation::gelu_erf) return 0.5F * x * (1 + erff(0.70710678F * x));
  if (activation() == Activation::tanh) return tanh_fast(x);
  if (activation() == Activation::relu_squared) return x < 0 ? 0 : x * x;
  float y = x;
  // (1 + tanh(y)) / 2 is the sigmoid of 2y.
  if (activation() == Activation::gelu_tanh) y = x * fmaf(0.071354816F, x * x, 1.5957691F);
  if (activation() == Activation::clamped_silu) {
    x = x > kClampedLimit ? kClampedLimit : x;
    y = 1.702F * x;
  }
  return times_sigmoid(activation() == Activation::sigmoid ? 1 : x, y);
}

SURI_DEVICE float4 activate(float4 quad) {
  return each([](float x) { return activate(x); }, quad);
}

/// What an activated gate is multiplied by, in a gated product.
SURI_DEVICE float as_partner(float x) {
  if (activation() != Activation::clamped_silu) return x;
  return (fabsf(x) > kClampedLimit ? copysignf(kClampedLimit, x) : x) + 1;
}

SURI_DEVICE float4 as_partner(float4 quad) {
  return each([](float x) { return as_partner(x); }, quad);
}

}  // namespace suri::cuda
