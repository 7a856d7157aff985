#pragma once

#include <memory>

#include "models/network.h"
#include "runtime/plan.h"
#include "suri/options.h"

namespace suri {

/// What the options and a file come to, before any large memory is taken.
struct Setup {
  Setup(const Gguf& file, const LoadOptions& options);

  /// Throws if the model cannot fit.
  Plan plan(const LoadOptions& options) const;
  MemoryPlan report(const Plan& plan) const;

  int threads;
  Network network;
  std::unique_ptr<Backend> backend;
  Placement placement;
};

}  // namespace suri
