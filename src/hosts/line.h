#pragma once

#include "hosts/links.h"
#include "hosts/wire.h"

namespace suri::hosts {

/// Rank 0's end of one channel: it asks, and the other rank replies. One thread uses it at a time.
class Line {
 public:
  Line(Links& links, int rank, int channel) : links_(links), rank_(rank), channel_(channel) {}

  /// Does not wait. If the request fails, the next `reply` throws.
  template <class... Things>
  void post(const Things&... things) {
    Writer request;
    links_.send(rank_, channel_, std::move(request(things...).bytes));
    ++owed_;
  }
  template <class... Things>
  Reader call(const Things&... things) {
    post(things...);
    return reply();
  }
  /// Waits for the replies to all that was posted, and gives the last. Throws the first error among
  /// them, with the rank's name before it.
  Reader reply(bool may_cancel = true);

 private:
  Links& links_;
  int rank_;
  int channel_;
  int owed_ = 0;
};

}  // namespace suri::hosts
