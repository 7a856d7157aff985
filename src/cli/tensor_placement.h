#pragma once

#include <string>
#include <vector>

namespace suri::cli {

/// Reads the values of llama.cpp's -ot, each of which is PATTERN=DEVICE or a list of those, and
/// returns the least `LoadOptions::cpu_expert_layers` that keeps all of their experts on the CPU.
/// Throws a `UsageError` if they place anything else.
int cpu_expert_layers_of(const std::vector<std::string>& placements);

}  // namespace suri::cli
