#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <optional>
#include <string>

#include "server/http/allowance.h"

namespace suri::server {

/// Shares out the connections, and the room for bodies and unread replies, and decides who gives
/// way when either runs out. Only the I/O thread uses it.
///
/// A stranger is a connection that has sent no header with a key, or on a server without keys no
/// whole header at all.
class Occupancy {
 public:
  using Clock = std::chrono::steady_clock;

  /// What a connection needs its client to do.
  enum class Awaited { nothing, request, reading };

  /// One connection's part.
  class Seat {
   public:
    /// `close` is called if the connection has to give way, and must call `leave`.
    Seat(Occupancy& occupancy, std::function<void()> close);
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat() { leave(); }

    void leave();
    /// It came when there were too many, and is open only until its header tells whose it is.
    bool is_spare() const { return spare_; }
    /// Starts the clock by which it may be found idle, or too slow a reader.
    void await(Awaited what);

    /// For each request, once its header has come. Throws 429 if there is no place for `client`.
    void claim(const std::optional<std::string>& client);
    /// Sets what the request holds. Throws 429 if there is no room, or 400 if there never can be.
    void reserve(size_t bytes);
    /// The same for what is already spent, and so cannot be refused.
    void hold(size_t bytes);

   private:
    friend class Occupancy;

    bool take_place(const std::string& client);
    bool stop_being_spare(const std::optional<std::string>& client);
    /// Resizes `share`, and if it must closes connections that have long awaited `what`: the
    /// client's own, or those of a client that has more.
    bool make_room(std::optional<Allowance::Share> Seat::*share, int64_t size, Awaited what);
    bool has_awaited(Awaited what) const;

    Occupancy& occupancy_;
    std::function<void()> close_;
    /// Absent once it has left.
    std::optional<std::list<Seat*>::iterator> entry_;
    bool spare_;
    Clock::time_point opened_ = Clock::now();
    Awaited awaited_ = Awaited::nothing;
    Clock::time_point since_;
    /// Absent for a stranger.
    std::optional<Allowance::Share> place_;
    std::optional<Allowance::Share> bytes_;
  };

  Occupancy(size_t max_connections, bool several_clients);

 private:
  using Filter = std::function<bool(const Seat&)>;

  bool is_full() const { return seats_.size() - spares_ >= max_connections_; }
  /// These return null if no seat is `eligible`.
  Seat* oldest(const Filter& eligible) const;
  Seat* longest_awaiting(const Filter& eligible) const;

  size_t max_connections_;
  Allowances places_;
  Allowances bytes_;
  /// For replies to requests that have no key, such as the chat page.
  Allowances keyless_bytes_;
  /// The oldest first.
  std::list<Seat*> seats_;
  size_t spares_ = 0;
};

}  // namespace suri::server
