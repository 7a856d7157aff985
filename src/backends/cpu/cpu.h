#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/os/machine.h"
#include "program/backend.h"

namespace suri {

struct CpuOptions {
  int threads = 1;
  /// One of `cpu_kernel_names()`, in any letter case. Empty takes the fastest.
  std::string kernels;
  /// See `LoadOptions`.
  bool mmap = true;
  bool mlock = false;
  /// How the threads and weights are divided among memory nodes. The default suits this machine.
  std::optional<std::vector<os::NodeTeam>> teams;
};

/// The instruction sets that have kernels and that this processor can run, the fastest first.
std::vector<std::string> cpu_kernel_names();

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options);

}  // namespace suri
