#pragma once

#include <optional>
#include <string_view>

#include "suri/sampling.h"

#pragma GCC visibility push(default)
namespace suri {

/// llama.cpp's name for a step, such as "top_k".
std::string_view sampler_step_name(SamplerStep step);

/// The step with this name or one of its aliases, in any letter case, with `-`, `_` or nothing
/// between its words.
std::optional<SamplerStep> find_sampler_step(std::string_view name);

}  // namespace suri
#pragma GCC visibility pop
