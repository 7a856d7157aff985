#pragma once

// What `check_device` and `probe_gpu` share: running a cut on known inputs, and judging the result.

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "program/backend.h"

namespace suri {

/// Allows for inputs quantized to bytes. Their error is about 1% for normal values, and several
/// times that beside the outliers of real models. Faulty kernels are off by tens of percent.
inline constexpr double kQuantizedTolerance = 0.08;

using KnownValues = std::map<ValueId, std::vector<float>>;

/// A cut that gives out every value that it makes.
Cut transparent_cut(const Program& program, size_t begin, size_t end);

/// Runs a segment on `known` inputs, and returns its outputs.
KnownValues run_on(const Program& program, const Cut& cut, Segment& segment, const Batch& batch,
                   const KnownValues& known);

/// The residual that an operation adds to its outputs, among `known`; empty if it adds none.
std::span<const float> residual_of(const Operation& operation, const KnownValues& known);

/// The length of the difference over the length of `wanted` less `residual`, which may be empty. A
/// residual can be far larger than what an operation adds to it, and would hide its error.
double relative_error(std::span<const float> got, std::span<const float> wanted,
                      std::span<const float> residual);

}  // namespace suri
