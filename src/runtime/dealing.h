#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "program/program.h"

namespace suri {

/// What the output matrix adds to a step, in layers. Decoding reads it, and a prompt does not, so
/// it counts for half its size.
double output_cost(const Program& program);

/// The index of a CPU that has no room for its number of layers, if any.
using FindOverfull = std::function<std::optional<size_t>(const std::vector<int>& layers)>;

/// Deals `layers` to CPUs that work in a pipeline, so that the slowest is done as soon as memory
/// allows. The first has the work of `first_extra` layers besides. Nothing if they cannot hold all.
std::optional<std::vector<int>> deal_layers(int layers, std::span<const double> speeds,
                                            double first_extra, const FindOverfull& find_overfull);

}  // namespace suri
