#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "suri/options.h"

namespace suri::server {

/// How much memory the models may take together. It goes by their plans, and not by what is free:
/// a loaded model has yet to commit most of its cache.
class MemoryBudget {
 public:
  /// Learns from a plan how large its devices are, and from `options` how much of them to use.
  void learn(const MemoryPlan& plan, const LoadOptions& options);

  /// Whether `newcomer` fits beside `loaded`.
  bool holds(const MemoryPlan& newcomer, std::span<const MemoryPlan* const> loaded) const;

 private:
  struct Capacity {
    uint64_t bytes = 0;
    /// It is the user's limit, so more than this is free.
    bool limited = false;
  };

  /// By the name of a GPU, or "system".
  std::map<std::string, Capacity> capacities_;
};

uint64_t gpu_bytes(const MemoryPlan& plan);

/// Whether a lack of memory has made `plan` slower or shorter than `best`.
bool falls_short(const MemoryPlan& plan, const MemoryPlan& best);

}  // namespace suri::server
