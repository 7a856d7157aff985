#pragma once

#include <vector>

#include "server/http/field.h"
#include "suri/sampling.h"

namespace suri::server {

/// The sampler for one of llama.cpp's letters. Empty for an unknown one.
std::string_view sampler_of_letter(char letter);

/// Reads llama.cpp's "samplers", or else Kobold's "sampler_order", once the other options have been
/// read. A blank field counts as absent.
void read_sampler_order(const Field& body, SamplingOptions& options);

/// Orders the steps as KoboldCpp would, given those that a "sampler_order" names, if any.
void set_kobold_order(SamplingOptions& options, std::vector<SamplerStep> steps = {});

/// The steps' names, as "samplers" takes them.
Json sampler_names(const SamplingOptions& options);

}  // namespace suri::server
