#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

#include "suri/generation.h"

namespace suri::server {

/// Totals over the generations that have finished. Safe to use from any thread.
class Metrics {
 public:
  /// For `client`, see `Access`.
  void record(const Summary& summary, const std::string& client);

  /// These totals and `now`, in Prometheus's text format.
  std::string report(const Activity& now) const;

  struct Latest {
    uint64_t generations;
    /// Of the one that finished last.
    Summary summary;
    float seconds_since;
    float uptime_seconds;
  };
  Latest latest() const;

 private:
  mutable std::mutex mutex_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point last_finished_ = started_;
  Summary last_;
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
