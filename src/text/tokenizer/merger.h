#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "text/tokenizer/cancel_check.h"
#include "text/tokenizer/vocabulary.h"

namespace suri::tokenizer {

/// What two neighbours become. The lowest rank merges first, and the leftmost among equals.
struct Merge {
  Token token = kNoToken;
  float rank = 0;
};

/// Byte-pair merging of one word at a time, in O(n log n), with buffers that are reused.
class Merger {
 public:
  struct Symbol {
    Token token;
    /// Its bytes in the word.
    uint32_t begin;
    uint32_t end;
  };

  void clear() { nodes_.clear(); }

  void add(Token token, size_t begin, size_t end) {
    cancel_.step();
    const auto index = static_cast<int32_t>(nodes_.size());
    nodes_.push_back(
        {{token, static_cast<uint32_t>(begin), static_cast<uint32_t>(end)}, index - 1, index + 1});
  }

  /// `find(left, right)` gives the `Merge` of two symbols, and `emit` takes those that remain.
  template <class Find, class Emit>
  void run(const Find& find, const Emit& emit) {
    const auto count = static_cast<int32_t>(nodes_.size());
    const auto propose = [&](int32_t left) {
      cancel_.step();
      if (left < 0 || nodes_[left].next == count) return;
      const Symbol& right = nodes_[nodes_[left].next].symbol;
      const Merge merge = find(nodes_[left].symbol, right);
      if (merge.token == kNoToken) return;
      heap_.push_back({merge, left, right.end});
      std::push_heap(heap_.begin(), heap_.end());
    };
    for (int32_t i = 0; i < count; ++i) propose(i);
    while (!heap_.empty()) {
      cancel_.step();
      std::pop_heap(heap_.begin(), heap_.end());
      const Candidate best = heap_.back();
      heap_.pop_back();
      Node& left = nodes_[best.left];
      if (left.next == count || nodes_[left.next].symbol.end != best.end) continue;  // stale
      Node& right = nodes_[left.next];
      left.symbol = {best.merge.token, left.symbol.begin, best.end};
      left.next = right.next;
      right.next = count;
      if (left.next != count) nodes_[left.next].previous = best.left;
      propose(left.previous);
      propose(best.left);
    }
    for (int32_t i = 0; i < count; i = nodes_[i].next) emit(nodes_[i].symbol);
  }

 private:
  struct Node {
    Symbol symbol;
    int32_t previous;
    int32_t next;
  };

  struct Candidate {
    Merge merge;
    int32_t left;
    /// Where the right symbol ended when this was proposed.
    uint32_t end;

    /// The greatest is the first to merge.
    bool operator<(const Candidate& other) const {
      return merge.rank != other.merge.rank ? merge.rank > other.merge.rank : left > other.left;
    }
  };

  std::vector<Node> nodes_;
  std::vector<Candidate> heap_;
  CancelCheck cancel_;
};

}  // namespace suri::tokenizer
