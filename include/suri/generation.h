#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "suri/request.h"

#pragma GCC visibility push(default)
namespace suri {

class Channel;

/// A request in progress. Its output collects until it is taken, so a slow reader delays nobody.
/// Destroying it cancels the request. Its methods may be called from any thread.
class Generation {
 public:
  /// `reader` may be null.
  Generation(std::shared_ptr<Channel> channel, const ReplyReader* reader);
  Generation(Generation&& other) noexcept;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation();

  /// Takes the next update, waiting for one. After the last it returns the summary again.
  Update next();
  /// Takes the next update if there is one.
  std::optional<Update> poll();
  /// Waits for the end and takes everything that is left.
  Update finish();
  /// Ends the request within one step, with `FinishReason::cancelled`.
  void cancel();
  /// About how much memory it holds while it waits to run: its prompt, and its part of what was
  /// compiled from the request.
  uint64_t held_bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace suri
#pragma GCC visibility pop
