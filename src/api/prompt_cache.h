#pragma once

#include <optional>

#include "api/setup.h"
#include "engine/disk/disk_cache.h"

namespace suri {

/// Nothing if no folder was asked for, or the model has no use for one. A folder that cannot be
/// used is a warning, since the model works without.
std::optional<DiskCache::Settings> open_prompt_cache(const Setup& setup,
                                                     const Deployment& deployment,
                                                     const LoadOptions& options);

}  // namespace suri
