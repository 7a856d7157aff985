#include "server/http/occupancy.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "server/http/http.h"

namespace suri::server {
namespace {

/// A client that has done nothing for this long gives way when there is no room.
constexpr std::chrono::seconds kPatienceWhenFull{1};
/// Spare connections take some of the file descriptors that the others leave.
constexpr size_t kConnectionsForEachSpare = 12;
constexpr size_t kMaxKeylessBytes = size_t{16} << 20;

}  // namespace

Occupancy::Occupancy(size_t max_connections, bool several_clients)
    : max_connections_(max_connections),
      places_(max_connections, several_clients),
      bytes_(kMaxBytesInFlight, several_clients),
      keyless_bytes_(kMaxKeylessBytes, false) {}

Occupancy::Seat* Occupancy::oldest(const Filter& eligible) const {
  const auto found =
      std::find_if(seats_.begin(), seats_.end(), [&](const Seat* seat) { return eligible(*seat); });
  return found == seats_.end() ? nullptr : *found;
}

Occupancy::Seat* Occupancy::longest_awaiting(const Filter& eligible) const {
  Seat* longest = nullptr;
  for (Seat* seat : seats_) {
    if ((longest == nullptr || seat->since_ < longest->since_) && eligible(*seat)) longest = seat;
  }
  return longest;
}

Occupancy::Seat::Seat(Occupancy& occupancy, std::function<void()> close)
    : occupancy_(occupancy), close_(std::move(close)), spare_(occupancy.is_full()) {
  if (spare_ && occupancy_.spares_ > occupancy_.max_connections_ / kConnectionsForEachSpare) {
    occupancy_.oldest([](const Seat& seat) { return seat.spare_; })->close_();
  }
  entry_ = occupancy_.seats_.insert(occupancy_.seats_.end(), this);
  occupancy_.spares_ += spare_ ? 1 : 0;
}

void Occupancy::Seat::leave() {
  if (!entry_) return;
  occupancy_.seats_.erase(*entry_);
  entry_.reset();
  occupancy_.spares_ -= spare_ ? 1 : 0;
  place_.reset();
  bytes_.reset();
}

void Occupancy::Seat::await(Awaited what) {
  awaited_ = what;
  since_ = Clock::now();
}

bool Occupancy::Seat::has_awaited(Awaited what) const {
  return awaited_ == what && Clock::now() - since_ >= kPatienceWhenFull;
}

void Occupancy::Seat::claim(const std::optional<std::string>& client) {
  if ((client && !take_place(*client)) || (spare_ && !stop_being_spare(client))) {
    place_.reset();
    throw HttpError(429, "the server has too many connections; try again shortly");
  }
  bytes_.emplace(client ? occupancy_.bytes_.of(*client) : occupancy_.keyless_bytes_.of(""));
}

bool Occupancy::Seat::take_place(const std::string& client) {
  Allowance& places = occupancy_.places_.of(client);
  if (!place_ || &place_->allowance() != &places) place_.emplace(places);
  return make_room(&Seat::place_, 1, Awaited::request);
}

bool Occupancy::Seat::stop_being_spare(const std::optional<std::string>& client) {
  if (occupancy_.is_full()) {
    Seat* other = occupancy_.oldest([](const Seat& seat) { return !seat.spare_ && !seat.place_; });
    // A stranger that has only just come may have a header on its way, so only a key displaces it.
    const bool has_key = client && !client->empty();
    if (other != nullptr && !has_key && Clock::now() - other->opened_ < kPatienceWhenFull) {
      if (!client) return false;
      other = nullptr;
    }
    if (other == nullptr) {
      other = occupancy_.longest_awaiting(
          [](const Seat& seat) { return !seat.spare_ && seat.has_awaited(Awaited::request); });
    }
    if (other == nullptr) return false;
    other->close_();
  }
  spare_ = false;
  --occupancy_.spares_;
  return true;
}

void Occupancy::Seat::reserve(size_t bytes) {
  if (!bytes_) return;
  const int64_t limit = bytes_->allowance().limit();
  if (std::cmp_greater(bytes, limit)) {
    fail("the reply would take {} MiB, and the limit is {} MiB; ask for less", bytes >> 20,
         limit >> 20);
  }
  if (make_room(&Seat::bytes_, bytes, Awaited::reading)) return;
  throw HttpError(429, format("large requests and unread replies already hold the {} MiB that they "
                              "may; try again shortly",
                              limit >> 20));
}

void Occupancy::Seat::hold(size_t bytes) {
  if (bytes_ && !make_room(&Seat::bytes_, bytes, Awaited::reading)) bytes_->resize(bytes);
}

bool Occupancy::Seat::make_room(std::optional<Allowance::Share> Seat::*share, int64_t size,
                                Awaited what) {
  std::optional<Allowance::Share>& own = this->*share;
  if (!own) return false;
  while (!own->try_resize(size)) {
    Seat* other = occupancy_.longest_awaiting([&](const Seat& seat) {
      const std::optional<Allowance::Share>& theirs = seat.*share;
      return &seat != this && theirs && theirs->size() > 0 && seat.has_awaited(what) &&
             theirs->allowance().yields_to(own->allowance(), size - own->size());
    });
    if (other == nullptr) return false;
    other->close_();
  }
  return true;
}

}  // namespace suri::server
