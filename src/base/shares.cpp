#include "base/shares.h"

#include <algorithm>

#include "base/numbers.h"

namespace suri {

Shares::Shares(int threads)
    : threads_(threads), taken_(threads), finished_(ceil_div(threads, kGroupThreads)) {}

int Shares::first_piece(Round round, int thread) const {
  return static_cast<int>(
      ceil_div<uint32_t>(static_cast<uint32_t>(round.pieces) * thread, threads_));
}

Shares::Round Shares::open(int pieces) {
  Round round = current();
  ++round.number;
  round.pieces = pieces;
  unfinished_.store(pieces, std::memory_order_relaxed);
  current_ = round;
  return round;
}

Shares::Pieces Shares::take(Round round, int owner, int taker, int most) {
  constexpr int kPartAtOnce = 4;  // of what is left, so that the threads finish together
  const int begin = first_piece(round, owner);
  const int end = first_piece(round, owner + 1);
  if (begin == end) return {};

  std::atomic<Taken>& shared = taken_[owner].value;
  Taken seen = shared.load();
  // The order of these two reads matters: `seen` is then not from a later round.
  while (current() == round) {
    Taken taken = seen.round == round.number ? seen : Taken{.round = round.number};
    const int front = begin + static_cast<int>(taken.front);
    const int back = end - static_cast<int>(taken.back);
    if (front == back) break;
    const int count = std::min(ceil_div(back - front, kPartAtOnce), most);
    if (taker == owner) {
      taken.front += count;
    } else {
      taken.back += count;
    }
    if (shared.compare_exchange_weak(seen, taken)) {
      return {taker == owner ? front : back - count, count};
    }
  }
  return {};
}

bool Shares::finish(Round round, int owner, int count) {
  if (finished_.size() > 1) {
    const int first = owner / kGroupThreads * kGroupThreads;
    const int all =
        first_piece(round, std::min(first + kGroupThreads, threads_)) - first_piece(round, first);
    std::atomic<int>& finished = finished_[owner / kGroupThreads].value;
    if ((finished += count) < all) return false;
    finished.store(0, std::memory_order_relaxed);
    count = all;
  }
  return (unfinished_ -= count) == 0;
}

}  // namespace suri
