#include "base/elementary.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace suri::elementary {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

// ln 2 in two parts. The first has 32 bits, so its product with any binary exponent is exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

/// An angle of a few turns that points the same way.
double without_whole_turns(float angle) {
  // 1 / (2 pi) in parts of 29 bits, whose products with a float are exact.
  constexpr std::array kTurnsPerRadian = {0x1.45f306dp-3,  0x1.9391054p-32,  0x1.4fe13abp-61,
                                          0x1.d1f534dp-90, 0x1.b81b6c5p-119, 0x1.5993c4p-150,
                                          0x1.c820ff2p-177};
  double turns = 0;
  for (const double part : kTurnsPerRadian) {
    turns += angle * part - std::rint(angle * part);
    turns -= std::rint(turns);
  }
  return turns * (2 * std::numbers::pi);
}

double exp(double x) {
  constexpr double kBeyondRange = 750;
  if (std::isnan(x)) return x;
  if (std::abs(x) > kBeyondRange) return x > 0 ? kInfinity : 0;
  const double doublings = std::rint(x * std::numbers::log2e);
  const double rest = x - doublings * kLn2High - doublings * kLn2Low;
  double series = 1;
  for (int n = 14; n > 0; --n) series = 1 + series * rest / n;
  return std::ldexp(series, static_cast<int>(doublings));
}

/// Angles are taken this many at a time, so that the compiler can use vectors.
constexpr size_t kAnglesAtOnce = 8;
/// Larger angles must first lose their whole turns.
constexpr float kLargestPlainAngle = 0x1p27F;

struct SinesAndCosines {
  std::array<float, kAnglesAtOnce> sines;
  std::array<float, kAnglesAtOnce> cosines;
};

SinesAndCosines of_plain_angles(const std::array<double, kAnglesAtOnce>& angles) {
  // pi / 2 in three parts. The first two have 26 bits, so their products with a count below 2^27
  // are exact.
  constexpr double kQuarterHigh = 0x1.921fb5p0;
  constexpr double kQuarterMiddle = 0x1.110b46p-26;
  constexpr double kQuarterLow = 0x1.1a62633145c07p-54;
  constexpr double kRounder = 0x1.8p52;  // adding it rounds to a whole number

  SinesAndCosines found;
  for (size_t i = 0; i < kAnglesAtOnce; ++i) {
    const double rounded = angles[i] * (2 * std::numbers::inv_pi) + kRounder;
    const double quarters = rounded - kRounder;
    const double r =
        angles[i] - quarters * kQuarterHigh - quarters * kQuarterMiddle - quarters * kQuarterLow;

    // Taylor series, which for |r| <= pi / 4 leave out less than 2e-10.
    const double r2 = r * r;
    const double r4 = r2 * r2;
    const double r8 = r4 * r4;
    const auto sine =
        static_cast<float>(r * ((1 - r2 * (1.0 / 6)) + r4 * (1.0 / 120 - r2 * (1.0 / 5040)) +
                                r8 * (1.0 / 362880 - r2 * (1.0 / 39916800))));
    const auto cosine = static_cast<float>((1 - r2 * 0.5) + r4 * (1.0 / 24 - r2 * (1.0 / 720)) +
                                           r8 * (1.0 / 40320 - r2 * (1.0 / 3628800)));

    // Each quarter turn makes (sine, cosine) into (cosine, -sine). Masks do that with no branch.
    const auto count = static_cast<uint32_t>(std::bit_cast<uint64_t>(rounded));
    const auto sine_bits = std::bit_cast<uint32_t>(sine);
    const auto cosine_bits = std::bit_cast<uint32_t>(cosine);
    const uint32_t swap = (sine_bits ^ cosine_bits) & -(count & 1);
    found.sines[i] = std::bit_cast<float>(sine_bits ^ swap ^ (count & 2) << 30);
    found.cosines[i] = std::bit_cast<float>(cosine_bits ^ swap ^ ((count + 1) & 2) << 30);
  }
  return found;
}

SinesAndCosines of_angles(const float* angles) {
  std::array<double, kAnglesAtOnce> plain;
  int large = 0;
  for (size_t i = 0; i < kAnglesAtOnce; ++i) {
    plain[i] = angles[i];
    large += std::abs(angles[i]) > kLargestPlainAngle ? 1 : 0;
  }
  for (size_t i = 0; large > 0 && i < kAnglesAtOnce; ++i) {
    if (std::abs(angles[i]) > kLargestPlainAngle) plain[i] = without_whole_turns(angles[i]);
  }
  return of_plain_angles(plain);
}

}  // namespace

void sines_and_cosines(std::span<const float> angles, float* sines, float* cosines) {
  const auto put = [&](const SinesAndCosines& found, size_t count) {
    sines = std::copy_n(found.sines.begin(), count, sines);
    cosines = std::copy_n(found.cosines.begin(), count, cosines);
  };
  for (; angles.size() >= kAnglesAtOnce; angles = angles.subspan(kAnglesAtOnce)) {
    put(of_angles(angles.data()), kAnglesAtOnce);
  }
  if (angles.empty()) return;
  std::array<float, kAnglesAtOnce> rest{};
  std::copy(angles.begin(), angles.end(), rest.begin());
  put(of_angles(rest.data()), angles.size());
}

double log(double x) {
  if (x == 0) return -kInfinity;
  if (x < 0) return kNotANumber;
  if (!std::isfinite(x)) return x;
  int doublings = 0;
  double near_one = std::frexp(x, &doublings);
  if (near_one < std::numbers::sqrt2 / 2) {
    near_one *= 2;
    --doublings;
  }
  // log((1 + s) / (1 - s)) = 2 (s + s^3 / 3 + s^5 / 5 + ...), and here |s| < 0.172.
  const double s = (near_one - 1) / (near_one + 1);
  double series = 0;
  for (int n = 23; n > 1; n -= 2) series = (series + 1.0 / n) * (s * s);
  return doublings * kLn2High + (2 * s + (2 * s * series + doublings * kLn2Low));
}

double pow(double base, double exponent) {
  return exponent == 0 || base == 1 ? 1 : exp(exponent * log(base));
}

}  // namespace suri::elementary
