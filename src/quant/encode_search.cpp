#include "quant/encode_search.h"

#include <cmath>
#include <cstring>
#include <utility>

namespace suri {
namespace {

/// Explicit lanes fix the order of every sum, so that all compilers write the same file.
using Lanes = float __attribute__((vector_size(16)));

float total(Lanes lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

/// Far below the smallest step that a block can store, and far above where squares underflow.
constexpr float kNegligible = 1e-9F;

float inverse_step(float step) { return std::abs(step) < kNegligible * kNegligible ? 0 : 1 / step; }

/// The levels `base + step * q`, for whole numbers `q`.
struct Grid {
  float step = 0;
  float base = 0;
};

/// Weighted sums over a group's weights `x` and their nearest levels' numbers `q`.
struct Moments {
  double q, qq, qx;
};

/// Weights that share a scale, each with the importance of its error.
template <int Size>
class Group {
 public:
  template <class Importance>
  Group(const float* values, int lowest, int highest, const Importance& importance)
      : lowest_(Lanes{} + static_cast<float>(lowest)),
        highest_(Lanes{} + static_cast<float>(highest)) {
    std::memcpy(values_, values, sizeof values_);
    for (int i = 0; i < kRuns; ++i) importance_[i] = importance(values_[i]);
  }

  Moments moments(Grid grid) const {
    const float inverse = inverse_step(grid.step);
    Lanes q{}, qq{}, qx{};
    for (int i = 0; i < kRuns; ++i) {
      const Lanes level = nearest(i, grid.base, inverse);
      const Lanes weighted = importance_[i] * level;
      q += weighted;
      qq += weighted * level;
      qx += weighted * values_[i];
    }
    return {total(q), total(qq), total(qx)};
  }

  /// Codes count from the lowest level.
  void write_codes(Grid grid, uint8_t* codes) const {
    const float inverse = inverse_step(grid.step);
    for (int i = 0; i < kRuns; ++i) {
      const Lanes four = nearest(i, grid.base, inverse) - lowest_;
      for (int lane = 0; lane < 4; ++lane) codes[4 * i + lane] = static_cast<uint8_t>(four[lane]);
    }
  }

  /// The total importance, and the weighted sum of the weights.
  std::pair<double, double> totals() const {
    Lanes ones{}, x{};
    for (int i = 0; i < kRuns; ++i) {
      ones += importance_[i];
      x += importance_[i] * values_[i];
    }
    return {total(ones), total(x)};
  }

 private:
  static constexpr int kRuns = Size / 4;

  Lanes nearest(int run, float base, float inverse) const {
    // Floats of this size are whole numbers, so adding it rounds.
    constexpr float kRounder = 0x1.8p23F;
    Lanes level = (values_[run] - base) * inverse;
    level = level > lowest_ ? level : lowest_;
    level = level < highest_ ? level : highest_;
    return (level + kRounder) - kRounder;
  }

  Lanes lowest_;
  Lanes highest_;
  Lanes values_[kRuns];
  Lanes importance_[kRuns];
};

/// The search stretches a group's range by up to one level either way, in this many moves. Each
/// type tries the stretches that llama-quantize does: equally good roundings can move a model's
/// perplexity by percents, and a conversion should behave like the files that people know.
constexpr int kStretches = 10;

float stretched(int levels, int move) {
  return static_cast<float>(levels) + static_cast<float>(move) / kStretches;
}

Group<32> group_with_min(const float* values, int top_code) {
  float squares = 0;
  for (int i = 0; i < 32; ++i) squares += values[i] * values[i];
  const float typical = std::sqrt(squares / 32);
  return {values, 0, top_code, [typical](Lanes x) { return typical + (x < 0 ? -x : x); }};
}

/// Each stretch proposes codes, from the best base so far, and least squares gives the best grid
/// for those codes. The format cannot store a base above zero.
Grid fit_with_min(const Group<32>& group, const float* values, int top_code) {
  const float low = std::min(0.0F, *std::min_element(values, values + 32));
  const float high = *std::max_element(values, values + 32);
  Grid best{(high - low) / static_cast<float>(top_code), low};
  if (high - low < kNegligible) return best;

  const auto [ones, x] = group.totals();
  // How much of the weights' squares a grid accounts for; the rest is its error.
  const Moments plain = group.moments(best);
  double most_explained = best.step * (2 * plain.qx - best.step * plain.qq - 2 * low * plain.q) +
                          low * (2 * x - low * ones);
  const int first_move = top_code > 15 ? -kStretches / 2 : -kStretches;
  for (int move = first_move; move <= kStretches; ++move) {
    const Moments m = group.moments({(high - best.base) / stretched(top_code, move), best.base});
    const double determinant = ones * m.qq - m.q * m.q;
    // Nearly equal codes determine no step.
    if (determinant <= 1e-5 * ones * m.qq) continue;
    const double base = std::min(0.0, (m.qq * x - m.q * m.qx) / determinant);
    const double step = (m.qx - base * m.q) / m.qq;
    const double explained = step * m.qx + base * x;
    if (step > 0 && explained > most_explained) {
      most_explained = explained;
      best = {static_cast<float>(step), static_cast<float>(base)};
    }
  }
  return best;
}

Group<16> symmetric_group(const float* values) {
  return {values, -32, 31, [](Lanes x) { return x * x; }};
}

bool smaller_magnitude(float a, float b) { return std::abs(a) < std::abs(b); }

/// The step takes the sign that puts the largest weight on the longer, negative side.
float fit_symmetric(const Group<16>& group, const float* values) {
  const float extreme = *std::max_element(values, values + 16, smaller_magnitude);
  if (std::abs(extreme) < kNegligible) return 0;
  double best = 0;
  double most_explained = 0;
  for (int move = 1 - kStretches; move < kStretches; ++move) {
    const Moments m = group.moments({-extreme / stretched(32, move)});
    const double step = m.qx / m.qq;
    if (step * m.qx > most_explained) {
      most_explained = step * m.qx;
      best = step;
    }
  }
  return static_cast<float>(best);
}

/// A block's scale must not round to zero while its weights are not.
Half nonzero_half(float value) {
  Half half = Half::from(value);
  if (value != 0 && half.value() == 0) half.bits |= 1;
  return half;
}

/// The multiple of `unit`, from `lowest` to `highest`, that is nearest to `value`.
float nearest_multiple(float value, float unit, float lowest, float highest) {
  // A subnormal half can be far from the unit that it stores.
  if (std::abs(unit) < 0x1p-18F) unit = nonzero_half(unit).value();
  return std::clamp(std::rint(value * inverse_step(unit)), lowest, highest);
}

}  // namespace

Unpacked<256, 8> search_with_mins(const float* values, int top_code) {
  constexpr int kTopScale = 63;
  std::array<Grid, 8> ideal;
  Grid widest;
  for (int g = 0; g < 8; ++g) {
    ideal[g] = fit_with_min(group_with_min(values + 32 * g, top_code), values + 32 * g, top_code);
    widest = {std::max(widest.step, ideal[g].step), std::min(widest.base, ideal[g].base)};
  }

  Unpacked<256, 8> block{};
  block.d = nonzero_half(widest.step / kTopScale);
  block.dmin = nonzero_half(-widest.base / kTopScale);
  for (int g = 0; g < 8; ++g) {
    const float scale = nearest_multiple(ideal[g].step, widest.step / kTopScale, 0, kTopScale);
    const float min = nearest_multiple(-ideal[g].base, -widest.base / kTopScale, 0, kTopScale);
    block.scales[g] = static_cast<uint8_t>(scale);
    block.mins[g] = static_cast<uint8_t>(min);
    group_with_min(values + 32 * g, top_code)
        .write_codes({block.d.value() * scale, -block.dmin.value() * min}, &block.codes[32 * g]);
  }
  return block;
}

Unpacked<256, 16> search_symmetric(const float* values) {
  constexpr int kScaleZero = 128;
  std::array<float, 16> ideal;
  for (int g = 0; g < 16; ++g) {
    ideal[g] = fit_symmetric(symmetric_group(values + 16 * g), values + 16 * g);
  }

  Unpacked<256, 16> block{};
  const float widest = *std::max_element(ideal.begin(), ideal.end(), smaller_magnitude);
  block.d = nonzero_half(-widest / kScaleZero);
  for (int g = 0; g < 16; ++g) {
    const float scale =
        nearest_multiple(ideal[g], -widest / kScaleZero, -kScaleZero, kScaleZero - 1);
    block.scales[g] = static_cast<uint8_t>(scale + kScaleZero);
    symmetric_group(values + 16 * g).write_codes({block.d.value() * scale}, &block.codes[16 * g]);
  }
  return block;
}

}  // namespace suri
