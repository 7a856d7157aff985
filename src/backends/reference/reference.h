#pragma once

#include <memory>

#include "program/backend.h"

namespace suri {

/// The plain definition of every operation, which all other back ends are checked against.
std::unique_ptr<Backend> make_reference_backend(int threads);

}  // namespace suri
