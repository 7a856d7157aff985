#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>

#include "suri/model.h"

namespace suri::python {

/// Lets one thread follow and cancel another's loading.
class Loading {
 public:
  /// The task, with its bytes done and in all.
  using Status = std::tuple<std::string, uint64_t, uint64_t>;

  LoadOptions attach(LoadOptions options);
  Status status() const;
  void cancel() { cancelled_ = true; }

 private:
  mutable std::mutex mutex_;
  Status status_;
  std::atomic<bool> cancelled_ = false;
};

/// A model that can be closed while threads use it. The GIL guards it.
class Session {
 public:
  Session(const std::string& source, const LoadOptions& options);
  ~Session();

  /// Throws once it is closed, and in a forked child.
  void require_open() const;
  /// The model outlives `close` until this pointer is gone too.
  std::shared_ptr<Model> model() const;
  /// Cancels the requests in progress.
  void close();
  /// Needs no GIL.
  bool is_closed() const { return closed_; }
  /// A forked child has none of the model's threads, and its locks may be held for ever, so there
  /// nothing may be used or even destroyed.
  bool is_inherited() const;

  /// For when the interpreter has ended.
  static void close_all();

 private:
  /// Closes the session, and leaves it to the caller to wait for the engine.
  std::shared_ptr<Model> detach();

  int64_t process_;
  std::atomic<bool> closed_ = false;
  std::shared_ptr<Model> model_;
};

/// Keeps `object` from ever being destroyed.
template <class T>
void leak(T object) {
  static_cast<void>(new T(std::move(object)));
}

}  // namespace suri::python
