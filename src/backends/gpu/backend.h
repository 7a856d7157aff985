#pragma once

#include <memory>

#include "backends/gpu/driver.h"
#include "backends/gpu/kernels.h"
#include "program/backend.h"

namespace suri::gpu {

/// A whole back end from its two halves. `kernels` may refer to `driver`.
std::unique_ptr<suri::Backend> make_backend(std::shared_ptr<Driver> driver,
                                            std::unique_ptr<Kernels> kernels);

}  // namespace suri::gpu
