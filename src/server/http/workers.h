#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace suri::server {

/// The threads that prepare requests. Bodies of like size share a lane, which bounds how many are
/// prepared at once and the memory that takes, so a request never waits for a much larger one.
/// Within a lane clients take turns, and none gets every thread.
class Workers {
 public:
  struct Task {
    /// Who takes a turn by it.
    std::string client;
    size_t body_bytes = 0;
    /// What `withdraw` knows it by.
    const void* owner = nullptr;
    std::function<void()> run;
  };

  Workers();
  /// Waits for the tasks that are running, and drops the others.
  ~Workers();

  void post(Task task);
  /// Drops the task of `owner`, unless it has begun.
  void withdraw(const void* owner);

 private:
  class Lane;

  std::vector<std::unique_ptr<Lane>> lanes_;
};

}  // namespace suri::server
