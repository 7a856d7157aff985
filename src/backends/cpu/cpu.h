#pragma once

#include <memory>

#include "program/backend.h"

namespace suri {

struct CpuOptions {
  int threads = 1;
  /// Use the plain kernels even where the processor has better ones.
  bool portable = false;
  /// See `LoadOptions`.
  bool mmap = true;
  bool mlock = false;
};

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options);

}  // namespace suri
