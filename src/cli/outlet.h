#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <thread>

namespace suri::cli {

/// Where messages go: standard error, or a log file.
class Outlet {
 public:
  using Write = std::function<void(std::string_view)>;

  explicit Outlet(Write write);
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;
  ~Outlet();

  /// From now on a thread of its own writes, so a reader who stops holds up nobody. Messages are
  /// then dropped, and counted.
  void write_in_background();

  /// One thread at a time.
  void add(std::string_view text);
  /// Waits a moment for what has been added to be written, unless the reader is known to have
  /// stopped. From any thread.
  void flush() const;

 private:
  struct Queue;

  /// The writer shares it, since a blocked one is left behind at the end.
  std::shared_ptr<Queue> queue_;
  std::thread writer_;
};

}  // namespace suri::cli
