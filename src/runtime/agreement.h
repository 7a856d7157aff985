#pragma once

#include <optional>
#include <string>

#include "runtime/short_model.h"

namespace suri {

struct Agreement {
  /// "computes ffn_down (Linear) wrongly: ...", or nothing.
  std::optional<std::string> fault;
  /// The largest share by which an operation's results were too large or too small, among those
  /// that passed.
  double largest_bias = 0;
  /// False if the model's numbers became infinite on the CPU too, which ended the comparison.
  bool is_complete = true;
};

/// Runs a prompt and then some decoding through the model, with the GPU's part on the GPU. The CPU
/// repeats each of those operations on the inputs that the GPU had. So errors do not add up, and
/// both use the same experts. Only one layer's weights are loaded at a time, and none on the CPU.
Agreement compare_with_cpu(const ShortModel& model, Backend& gpu, Backend& cpu, bool causal);

}  // namespace suri
