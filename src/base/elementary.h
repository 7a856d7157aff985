#pragma once

// Elementary functions that give the same bits on every machine. The C library's do not: their last
// bit depends on its version and on the processor. These use only operations that IEEE 754 defines
// exactly, in a fixed order.

#include <span>

namespace suri::elementary {

/// Within an ulp for any finite angles, in radians. Either result may overwrite `angles`.
void sines_and_cosines(std::span<const float> angles, float* sines, float* cosines);

/// The natural logarithm, within a few ulps.
double log(double x);

/// For a base that is not negative. The relative error is below 1e-12.
double pow(double base, double exponent);

}  // namespace suri::elementary
