#pragma once

#include "cli/flags.h"
#include "suri/model.h"

namespace suri::cli {

FlagGroup sampling_flags(Arguments& arguments);

/// All of a request but its prompt: the flags that were given, over the model's own sampling
/// settings, over the usual ones.
Request request_for(const Arguments& arguments, const ModelInfo& model);

}  // namespace suri::cli
