#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/os/threads.h"
#include "hosts/mpi.h"

namespace suri::hosts {

/// Messages between rank 0 and each other rank, for any thread. Those on one channel of one peer
/// stay in order.
///
/// One thread makes every call to MPI. It polls, with pauses, because MPI's own waits spin. It also
/// sends signs of life, since MPI says nothing of a host that hangs or is unplugged.
class Links {
 public:
  using Start = std::function<std::unique_ptr<Mpi>()>;
  using OnLoss = std::function<void(const std::string& problem)>;
  static constexpr std::chrono::seconds kPatience{5};

  /// Returns once every peer has said where it is. `on_loss` is called from another thread, if a
  /// peer is silent for `patience` (rank 0 for twice that) or MPI fails. Every `receive` throws
  /// from then on.
  Links(const Start& start, OnLoss on_loss, std::chrono::milliseconds patience = kPatience);
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;
  /// Waits until the peers have come this far too.
  ~Links();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Of this rank, or of a peer.
  const std::string& host(int rank) const { return hosts_[rank]; }
  /// "rank 1 on HOST".
  std::string name(int rank) const;

  void send(int peer, int channel, std::string message);
  /// Nothing if the peer has left. It obeys a `CancelScope` only if it `may_cancel`.
  std::optional<std::string> receive(int peer, int channel, bool may_cancel = false);

 private:
  using Clock = std::chrono::steady_clock;
  struct Message {
    int channel = 0;
    std::string bytes;
  };
  struct Peer;
  enum class Phase { exchanging, finishing, ended };

  void enter(Phase phase);
  void serve(const Start& start);
  void exchange(Mpi& mpi);
  /// These return whether any part of a message has moved.
  bool take_in(Mpi& mpi, Peer& peer);
  bool send_out(Mpi& mpi, Peer& peer);

  OnLoss on_loss_;
  std::chrono::milliseconds patience_;

  mutable std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable posted_;
  // These are fixed once the constructor has returned.
  int rank_ = 0;
  int size_ = 0;
  std::vector<std::string> hosts_;
  int unheard_peers_ = -1;

  std::map<int, std::deque<Message>> outboxes_;                     // by peer
  std::map<std::pair<int, int>, std::deque<std::string>> inboxes_;  // by peer and channel
  std::vector<bool> has_left_;                                      // by rank
  bool has_news_ = false;
  bool is_leaving_ = false;
  Phase phase_ = Phase::exchanging;
  std::optional<std::string> problem_;
  os::Thread thread_;
};

}  // namespace suri::hosts
