#pragma once

#include <string>
#include <vector>

namespace suri::cli {

/// Reads the values of llama.cpp's -ot, each of which is PATTERN=DEVICE or a list of those, and
/// returns what they come to as `LoadOptions::cpu_expert_layers`. Throws a `UsageError` if they ask
/// for any other placement.
int cpu_expert_layers_of(const std::vector<std::string>& placements);

}  // namespace suri::cli
