#pragma once

#include "runtime/ferry_plan.h"
#include "suri/options.h"

namespace suri {

/// What the options and the environment say of ferrying. Throws if a variable has a bad value.
FerryRequest ferry_request(const LoadOptions& options);

}  // namespace suri
