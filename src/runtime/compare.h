#pragma once

// What the comparisons of devices share: running a cut on known inputs, and judging the result.

#include <cmath>
#include <deque>
#include <map>
#include <random>
#include <span>
#include <vector>

#include "program/backend.h"

namespace suri {

using KnownValues = std::map<ValueId, std::vector<float>>;

/// Makes and keeps page tables, for sequences that use the same pages in every group of attention.
class SimpleTables {
 public:
  /// A recurrent group has the sequence's state in the first of its `pages`.
  PageTables make(const Program& program, std::span<const int> pages, int first_position, int rows);

 private:
  std::deque<std::vector<int>> recurrent_;
};

/// Numbers from -1 to 1 for each of `Program::fed`.
KnownValues made_up_fed(const Program& program, const Batch& batch, std::minstd_rand& random);

/// Makes a picture of the middle third of a prompt, or windows of all that an encoder is given.
void add_made_up_spans(const Program& program, bool causal, Batch& batch);

void replace_inputs(Operation& operation, const std::map<ValueId, ValueId>& replacements);

/// A cut that gives out every value that it makes.
Cut transparent_cut(const Program& program, size_t begin, size_t end);

/// Runs a segment on `known` inputs, and returns its outputs.
KnownValues run_on(const Program& program, const Cut& cut, Segment& segment, const Batch& batch,
                   const KnownValues& known);

/// The residual that an operation adds to its outputs, among `known`; empty if it adds none.
std::span<const float> residual_of(const Operation& operation, const KnownValues& known);

/// The relative error that a sound device may have against the reference.
double tolerance_of(const Program& program, const Operation& operation);

/// Sums of squares over some numbers.
struct Deviation {
  /// `residual` may be empty. It is left out of `result`, as it can be far larger than what an
  /// operation adds to it, and would hide its error.
  static Deviation of(std::span<const float> got, std::span<const float> wanted,
                      std::span<const float> residual);

  double relative_error() const { return difference == 0 ? 0 : std::sqrt(difference / result); }

  double difference = 0;
  double result = 0;
};

}  // namespace suri
