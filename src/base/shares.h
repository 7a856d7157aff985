#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace suri {

/// Who does which pieces of a parallel loop, without locks.
///
/// Each thread has a contiguous share of the pieces, which depends only on how many there are. It
/// takes them from the front, and other threads take them from the back. Opening a loop writes to
/// no share, so it costs the same for any number of threads, and waits for none of them.
class Shares {
 public:
  /// Threads count finished pieces in groups of this many, so that no counter is fought over.
  static constexpr int kGroupThreads = 8;
  static constexpr int kMostPiecesEach = (1 << 12) - 1;
  static constexpr int kMostThreads = 1 << 10;

  /// One loop. A thread may hold on to one that has ended, and will then get no pieces.
  struct Round {
    uint64_t number : 40 = 0;
    uint64_t pieces : 24 = 0;
    bool operator==(const Round&) const = default;
  };
  struct Pieces {
    int first = 0;
    int count = 0;
  };

  explicit Shares(int threads);

  /// The last round must have ended. Whoever takes a piece sees what was written before this call.
  Round open(int pieces);
  Round current() const { return current_; }
  /// If so, whatever was written for its pieces is visible.
  bool has_ended() const { return unfinished_ == 0; }

  /// Takes up to `most` pieces of `owner`'s share for `taker`, and fewer as the share runs out.
  Pieces take(Round round, int owner, int taker, int most);
  /// Reports pieces of `owner`'s share as done. True if that ends the round.
  bool finish(Round round, int owner, int count);

 private:
  /// What has been taken from a share. If this names an earlier round, nothing has.
  struct Taken {
    uint64_t round : 40 = 0;
    uint64_t front : 12 = 0;
    uint64_t back : 12 = 0;
  };
  /// Processors fetch cache lines in pairs, or have lines of this size.
  static constexpr size_t kApart = 128;
  template <class T>
  struct alignas(kApart) Alone {
    std::atomic<T> value;
  };

  int first_piece(Round round, int thread) const;

  int threads_;
  std::vector<Alone<Taken>> taken_;   // by thread
  std::vector<Alone<int>> finished_;  // by group
  alignas(kApart) std::atomic<Round> current_;
  alignas(kApart) std::atomic<int> unfinished_ = 0;
};

}  // namespace suri
