#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "suri/generation.h"

namespace suri::server {

/// Totals over the generations that have finished. Each client (see `Access::client`) has its own,
/// since they give away the lengths of its text. Safe to use from any thread.
class Metrics {
 public:
  void record(const Summary& summary, const std::string& client);

  /// The client's totals and `now`, in Prometheus's text format. If the server is `shared` with
  /// other clients, nothing in `now` that follows the length of a text is shown.
  std::string report(const std::string& client, const Activity& now, bool shared) const;

  struct Latest {
    uint64_t generations;
    /// Of the one that finished last.
    Summary summary;
    float seconds_since;
    float uptime_seconds;
  };
  Latest latest(const std::string& client) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Totals {
    Summary last;
    Clock::time_point last_finished;
    uint64_t generations = 0;
    uint64_t computed_prompt_tokens = 0;
    uint64_t cached_prompt_tokens = 0;
    uint64_t generated_tokens = 0;
    /// Those after each reply's first, whose time belongs to the prompt.
    uint64_t timed_tokens = 0;
    double prompt_seconds = 0;
    double generation_seconds = 0;
    int longest_sequence = 0;
  };

  Totals totals_of(const std::string& client) const;

  mutable std::mutex mutex_;
  Clock::time_point started_ = Clock::now();
  std::map<std::string, Totals> totals_;
};

}  // namespace suri::server
