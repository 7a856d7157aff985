#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "suri/model.h"

namespace suri::server {

/// Totals over the generations that have finished. Safe to use from any thread.
class Metrics {
 public:
  void record(const Summary& summary);

  /// These totals and the model's activity, in Prometheus's text format.
  std::string report(const Model& model) const;

 private:
  mutable std::mutex mutex_;
  uint64_t generations_ = 0;
  uint64_t computed_prompt_tokens_ = 0;
  uint64_t cached_prompt_tokens_ = 0;
  uint64_t generated_tokens_ = 0;
  /// Those after each reply's first, whose time belongs to the prompt.
  uint64_t timed_tokens_ = 0;
  double prompt_seconds_ = 0;
  double generation_seconds_ = 0;
  int longest_sequence_ = 0;
};

}  // namespace suri::server
