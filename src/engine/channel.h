#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <utility>

#include "suri/embedding_request.h"
#include "suri/request.h"

namespace suri {

/// What the engine's thread and a request's owner share. The engine never waits for the owner.
template <class Contents>
class Mailbox {
 public:
  explicit Mailbox(std::function<void()> on_news) : on_news_(std::move(on_news)) {}

  /// `change(contents)` returns whether the owner should hear of it.
  template <class Change>
  void post(const Change& change) {
    const std::lock_guard lock(mutex_);
    if (!change(contents_)) return;
    news_.notify_all();
    try {
      if (on_news_) on_news_();
    } catch (...) {
      cancel();  // the owner may never hear of more, and no other request is to suffer
    }
  }

  /// Waits until `ready(contents)`, and returns `take(contents)`.
  template <class Ready, class Take>
  auto collect(const Ready& ready, const Take& take) {
    std::unique_lock lock(mutex_);
    news_.wait(lock, [&] { return ready(contents_); });
    return take(contents_);
  }

  void cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_; }

  /// The owner is gone.
  void close() {
    cancel();
    const std::lock_guard lock(mutex_);
    on_news_ = nullptr;
  }

 private:
  std::mutex mutex_;
  std::condition_variable news_;
  Contents contents_;
  std::function<void()> on_news_;
  std::atomic<bool> cancelled_ = false;
};

class Channel : public Mailbox<Update> {
 public:
  using Mailbox::Mailbox;

  /// See `Generation`. It is set before the engine has the task.
  uint64_t held_bytes = 0;
};

struct EmbeddingBatch {
  std::vector<Embedding> embeddings;
  size_t unfinished = 0;
  /// The first failure.
  std::optional<std::string> error;
};

class EmbeddingResults : public Mailbox<EmbeddingBatch> {
 public:
  using Mailbox::Mailbox;
};

}  // namespace suri
