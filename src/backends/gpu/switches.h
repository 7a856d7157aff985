#pragma once

#include <string_view>

namespace suri::gpu {

/// Features that may be turned off one at a time, to find which of them a driver gets wrong.
struct Switches {
  /// `names` are those of the members, with commas between them. Throws if one is unknown.
  static Switches without(std::string_view names);

  /// CUDA's: replaying a step as a graph, starting a kernel before the last has ended, and Hopper's
  /// tensor instructions.
  bool graphs = true;
  bool overlap = true;
  bool wgmma = true;
  /// Vulkan's cooperative matrices.
  bool matrices = true;
};

}  // namespace suri::gpu
