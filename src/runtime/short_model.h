#pragma once

#include <set>
#include <string>
#include <vector>

#include "runtime/placement.h"

namespace suri {

/// A model without the layers that only repeat earlier ones, as far as the last instruction that
/// one GPU has. It keeps the model's own weights, values and states. A layer after a gap reads what
/// the latest like instruction before the gap made, so its inputs are much like real ones.
struct ShortModel {
  ShortModel(const Program& model, const Placement& placement, const Backend& gpu);

  /// It has no instructions if the GPU has none.
  Program program;
  /// These two are for each instruction.
  std::vector<bool> is_on_gpu;
  std::vector<size_t> index_in_model;
  /// Each distinct instruction of the GPU's, in words. Most splits of one model give the same.
  std::set<std::string> kinds;
};

}  // namespace suri
