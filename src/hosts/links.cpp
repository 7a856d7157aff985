#include "hosts/links.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "suri/cancel.h"

namespace suri::hosts {
namespace {

using namespace std::chrono_literals;

/// A message travels in parts, so that even on a slow network each one is a sign of life.
constexpr size_t kPartBytes = size_t{1} << 20;
constexpr int kSignsInPatience = 10;
constexpr int kPatiencesToBegin = 6;
/// MPI moves a longer message bit by bit, each time that both ends poll. So an empty part goes
/// first, and tells the receiver to poll often.
constexpr size_t kShortBytes = 4096;
constexpr std::chrono::nanoseconds kLeastPause = 10us;
/// MPICH 4.0 over TCP never finishes if a rank that is still polling answers one that has begun to.
constexpr std::chrono::nanoseconds kPauseBeforeFinishing = 100ms;

struct PartHeader {
  enum Kind : uint32_t { sign_of_life, greeting, middle, end, farewell };

  Kind kind = sign_of_life;
  int32_t channel = 0;
  uint32_t bytes = 0;
};

double seconds_in(std::chrono::duration<double> time) { return time.count(); }

/// A pause is a small share of the wait so far. It is longer when no step can be under way.
std::chrono::nanoseconds pause_after(std::chrono::nanoseconds quiet) {
  return std::clamp<std::chrono::nanoseconds>(quiet / 32, kLeastPause, quiet < 5s ? 1ms : 10ms);
}

}  // namespace

/// What only the thread of the links knows of a peer.
struct Links::Peer {
  bool is_done() const { return has_left && has_been_told && !is_sending; }
  bool is_in_mid_message() const {
    return is_receiving || (is_sending && out.size() > kShortBytes);
  }

  int rank = 0;
  std::vector<std::byte> in = std::vector<std::byte>(sizeof(PartHeader) + kPartBytes);
  std::string arriving;
  bool is_receiving = false;
  bool has_left = false;
  Clock::duration silence{};

  std::vector<std::byte> out;
  bool is_sending = false;
  std::optional<Message> leaving;
  size_t sent_bytes = 0;
  Clock::time_point last_sent;
  bool has_been_told = false;

  void send(Mpi& mpi, PartHeader::Kind kind, int channel = 0, std::string_view bytes = "") {
    const PartHeader header{kind, channel, static_cast<uint32_t>(bytes.size())};
    out.resize(sizeof(header) + bytes.size());
    std::memcpy(out.data(), &header, sizeof(header));
    std::memcpy(out.data() + sizeof(header), bytes.data(), bytes.size());
    mpi.begin(Mpi::Way::out, rank, out);
    is_sending = true;
    last_sent = Clock::now();
  }
};

Links::Links(const Start& start, OnLoss on_loss, std::chrono::milliseconds patience)
    : on_loss_(std::move(on_loss)), patience_(patience), thread_([this, start] { serve(start); }) {
  std::unique_lock lock(mutex_);
  const auto has_begun = [&] { return problem_ || unheard_peers_ == 0; };
  // MPICH waits for ever for a rank that ends before it has started MPI, as with a bad flag.
  if (const auto limit = patience * kPatiencesToBegin; !arrived_.wait_for(lock, limit, has_begun)) {
    on_loss_(format("not every rank has started within {} s", seconds_in(limit)));
  }
  arrived_.wait(lock, has_begun);
  if (problem_) fail("{}", *problem_);
}

Links::~Links() {
  std::unique_lock lock(mutex_);
  is_leaving_ = has_news_ = true;
  posted_.notify_one();
  arrived_.wait(lock, [&] { return problem_ || phase_ != Phase::exchanging; });
  if (!arrived_.wait_for(lock, patience_, [&] { return problem_ || phase_ == Phase::ended; })) {
    on_loss_(format("all was done, but MPI has not shut down within {} s", seconds_in(patience_)));
  }
  lock.unlock();
  thread_.join();
}

std::string Links::name(int rank) const {
  return format("rank {}{}{}", rank, hosts_[rank].empty() ? "" : " on ", hosts_[rank]);
}

void Links::send(int peer, int channel, std::string message) {
  {
    const std::lock_guard lock(mutex_);
    outboxes_[peer].push_back({channel, std::move(message)});
    has_news_ = true;
  }
  posted_.notify_one();
}

std::optional<std::string> Links::receive(int peer, int channel, bool may_cancel) {
  const std::pair key(peer, channel);
  std::unique_lock lock(mutex_);
  const auto is_decided = [&] { return problem_ || has_left_[peer] || inboxes_.contains(key); };
  while (!arrived_.wait_for(lock, may_cancel ? 50ms : 1h, is_decided)) {
    if (may_cancel) CancelScope::check();
  }
  if (problem_) fail("{}", *problem_);
  const auto inbox = inboxes_.find(key);
  if (inbox == inboxes_.end()) return std::nullopt;
  std::string message = std::move(inbox->second.front());
  inbox->second.pop_front();
  if (inbox->second.empty()) inboxes_.erase(inbox);
  return message;
}

void Links::enter(Phase phase) {
  const std::lock_guard lock(mutex_);
  phase_ = phase;
  arrived_.notify_all();
}

void Links::serve(const Start& start) {
  std::unique_ptr<Mpi> mpi;
  try {
    mpi = start();
    exchange(*mpi);
    enter(Phase::finishing);
    os::sleep_briefly(kPauseBeforeFinishing);
    mpi->finish();
    enter(Phase::ended);
  } catch (const std::exception& error) {
    if (mpi) on_loss_(error.what());
    const std::lock_guard lock(mutex_);
    problem_ = error.what();
    arrived_.notify_all();
  }
}

void Links::exchange(Mpi& mpi) {
  std::vector<Peer> peers;
  for (int rank = 0; rank < mpi.size; ++rank) {
    if ((rank == 0) != (mpi.rank == 0)) peers.emplace_back().rank = rank;
  }
  {
    const std::lock_guard lock(mutex_);
    rank_ = mpi.rank;
    size_ = mpi.size;
    hosts_.resize(size_);
    hosts_[rank_] = mpi.host;
    has_left_.resize(size_);
    unheard_peers_ = static_cast<int>(peers.size());
    arrived_.notify_all();
  }
  for (Peer& peer : peers) {
    mpi.begin(Mpi::Way::in, peer.rank, peer.in);
    peer.send(mpi, PartHeader::greeting, 0, mpi.host);
  }
  // Rank 0 should be the one to say who is missing.
  const auto patience = mpi.rank == 0 ? patience_ : 2 * patience_;
  Clock::time_point last_move = Clock::now();
  for (Clock::time_point last_round = last_move; true;) {
    const Clock::time_point now = Clock::now();
    // A long gap means that this rank was stopped, as the whole job may have been.
    const Clock::duration gap = std::min<Clock::duration>(now - std::exchange(last_round, now),
                                                          patience_ / kSignsInPatience);
    bool has_moved = false;
    for (Peer& peer : peers) {
      // One that has left sends nothing more, but must still take what it is sent.
      if (!peer.has_left || peer.is_sending) peer.silence += gap;
      try {
        has_moved |= take_in(mpi, peer);
        has_moved |= send_out(mpi, peer);
      } catch (const Error& error) {
        fail("{} was lost: {}", name(peer.rank), error.what());
      }
      if (peer.silence > patience) {
        fail("{} was lost: nothing has come from it for {} s", name(peer.rank),
             seconds_in(patience));
      }
    }
    std::unique_lock lock(mutex_);
    if (is_leaving_ && std::ranges::all_of(peers, &Peer::is_done)) return;
    if (has_moved || std::ranges::any_of(peers, &Peer::is_in_mid_message)) last_move = now;
    if (!has_moved) {
      posted_.wait_for(lock, pause_after(now - last_move), [&] { return has_news_; });
    }
    has_news_ = false;
  }
}

bool Links::take_in(Mpi& mpi, Peer& peer) {
  if (peer.has_left || !mpi.is_over(Mpi::Way::in, peer.rank)) return false;
  PartHeader header;
  std::memcpy(&header, peer.in.data(), sizeof(header));
  peer.arriving.append(reinterpret_cast<const char*>(peer.in.data()) + sizeof(header),
                       std::min<size_t>(header.bytes, kPartBytes));
  peer.silence = {};
  peer.has_left = header.kind == PartHeader::farewell;
  if (!peer.has_left) mpi.begin(Mpi::Way::in, peer.rank, peer.in);
  if (header.kind == PartHeader::sign_of_life) return false;
  peer.is_receiving = header.kind == PartHeader::middle;
  if (peer.is_receiving) return true;

  const std::lock_guard lock(mutex_);
  std::string whole = std::exchange(peer.arriving, {});
  if (header.kind == PartHeader::greeting) {
    hosts_[peer.rank] = std::move(whole);
    --unheard_peers_;
  } else if (peer.has_left) {
    has_left_[peer.rank] = true;
  } else {
    inboxes_[{peer.rank, header.channel}].push_back(std::move(whole));
  }
  arrived_.notify_all();
  return true;
}

bool Links::send_out(Mpi& mpi, Peer& peer) {
  if (peer.is_sending) {
    if (!mpi.is_over(Mpi::Way::out, peer.rank)) return false;
    peer.is_sending = false;
    if (peer.has_left) peer.silence = {};
  }
  if (peer.has_been_told) return false;
  bool is_leaving = false;
  if (!peer.leaving) {
    std::unique_lock lock(mutex_);
    is_leaving = is_leaving_;
    if (std::deque<Message>& outbox = outboxes_[peer.rank]; !outbox.empty()) {
      peer.leaving = std::move(outbox.front());
      peer.sent_bytes = 0;
      outbox.pop_front();
    }
    lock.unlock();
    if (peer.leaving && peer.leaving->bytes.size() > kShortBytes) {
      peer.send(mpi, PartHeader::middle);
      return true;
    }
  }
  if (peer.leaving) {
    const auto part = std::string_view(peer.leaving->bytes).substr(peer.sent_bytes, kPartBytes);
    peer.sent_bytes += part.size();
    const bool is_last = peer.sent_bytes == peer.leaving->bytes.size();
    peer.send(mpi, is_last ? PartHeader::end : PartHeader::middle, peer.leaving->channel, part);
    if (is_last) peer.leaving.reset();
    return true;
  }
  if (is_leaving) {
    peer.send(mpi, PartHeader::farewell);
    peer.has_been_told = true;
  } else if (Clock::now() - peer.last_sent > patience_ / kSignsInPatience) {
    peer.send(mpi, PartHeader::sign_of_life);
  }
  return is_leaving;
}

}  // namespace suri::hosts
