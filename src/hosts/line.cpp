#include "hosts/line.h"

#include "base/error.h"

namespace suri::hosts {

Reader Line::reply(bool may_cancel) {
  Reader last("");
  std::optional<std::string> error;
  for (; owed_ > 0; --owed_) {
    std::optional<std::string> message = links_.receive(rank_, channel_, may_cancel);
    if (!message) fail("{} has left the job", links_.name(rank_));
    last = Reader(std::move(*message));
    if (!last.next<bool>() && !error) error = last.next<std::string>();
  }
  if (error) fail("{}: {}", links_.name(rank_), *error);
  return last;
}

}  // namespace suri::hosts
