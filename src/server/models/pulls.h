#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "base/os/threads.h"
#include "server/http/http.h"
#include "suri/options.h"

namespace suri::server {

/// One download that a request has asked for, with any conversion. Any thread may use it.
class Pull {
 public:
  struct State {
    /// Empty until the first file arrives.
    std::string task;
    uint64_t done = 0;
    uint64_t total = 0;
    bool has_ended = false;
    /// Empty after a success.
    std::string failure;

    bool operator==(const State&) const = default;
  };

  explicit Pull(Wake wake) : wake_(std::move(wake)) {}

  State state() const;
  /// Stops it soon, and calls `wake` no more. What has arrived stays for the next try.
  void abandon();
  void run(const std::string& source, LoadOptions options);

 private:
  void publish(State state);

  mutable std::mutex mutex_;
  State state_;
  Wake wake_;
  std::atomic<bool> is_abandoned_ = false;
};

/// Runs each pull on a thread of its own, so that none keeps a worker, and no client's leaving
/// makes the server wait for one to stop. Its destructor does wait.
class Pulls {
 public:
  /// Throws 503 if too many are running.
  std::shared_ptr<Pull> start(const std::string& source, const LoadOptions& options, Wake wake);

 private:
  struct Running {
    std::shared_ptr<Pull> pull;
    os::Thread thread;
  };

  std::mutex mutex_;
  std::list<Running> running_;
};

}  // namespace suri::server
