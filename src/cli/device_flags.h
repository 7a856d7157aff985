#pragma once

#include "cli/flags.h"

namespace suri::cli {

/// Which device runs a model, and how much of it.
FlagGroup device_flags(Arguments& arguments);

}  // namespace suri::cli
