#include "models/pooled_classifier.h"

#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

namespace suri {
namespace {

std::vector<float> through(const PooledClassifier::Layer& layer, std::span<const float> in) {
  // Several running sums let the compiler use vectors. The engine's thread waits for this.
  constexpr size_t kLanes = 8;
  const size_t whole = in.size() / kLanes * kLanes;
  std::vector<float> out = layer.bias;
  for (size_t row = 0; row < out.size(); ++row) {
    const float* weights = &layer.weights[row * in.size()];
    std::array<float, kLanes> sums{};
    for (size_t at = 0; at < whole; at += kLanes) {
      for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += weights[at + lane] * in[at + lane];
    }
    for (size_t at = whole; at < in.size(); ++at) sums[0] += weights[at] * in[at];
    out[row] = std::accumulate(sums.begin(), sums.end(), out[row]);
  }
  return out;
}

double activated(Activation activation, double x) {
  if (activation == Activation::gelu_erf) return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  return activation == Activation::silu ? x / (1 + std::exp(-x)) : std::tanh(x);
}

void apply_layer_norm(const Normalizer& norm, std::span<float> row) {
  const auto size = static_cast<double>(row.size());
  const double mean = std::accumulate(row.begin(), row.end(), 0.0) / size;
  double squares = 0;
  for (const float x : row) squares += (x - mean) * (x - mean);
  const double deviation = std::sqrt(squares / size + norm.epsilon);
  for (size_t i = 0; i < row.size(); ++i) {
    row[i] = static_cast<float>((row[i] - mean) / deviation) * norm.gain[i];
    if (!norm.bias.empty()) row[i] += norm.bias[i];
  }
}

}  // namespace

std::vector<float> PooledClassifier::logits(std::vector<float> pooled) const {
  if (hidden) {
    pooled = through(*hidden, pooled);
    for (float& x : pooled) x = static_cast<float>(activated(activation, x));
    if (layer_norm) apply_layer_norm(*layer_norm, pooled);
  }
  return through(output, pooled);
}

}  // namespace suri
