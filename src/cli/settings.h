#pragma once

// The flags and environment variables that come from the library's tables of settings.

#include "cli/flags.h"
#include "suri/model.h"

namespace suri::cli {

/// Each has a flag for the rows of its table, and for what is not a plain value.
FlagGroup load_flags(Arguments& arguments);
FlagGroup sampling_flags(Arguments& arguments);

/// These read SURI_CONTEXT, SURI_TOP_K and the like. Flags are read later, and so win.
void read_load_variables(Arguments& arguments);
void read_sampling_variables(Arguments& arguments);

/// All of a request but its prompt: the flags and variables that were given, over the model's own
/// sampling settings, over the usual ones.
Request request_for(const Arguments& arguments, const ModelInfo& model);

}  // namespace suri::cli
