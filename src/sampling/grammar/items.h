#pragma once

// What the recogniser's states are made of, and the containers that hold them.

#include <compare>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "sampling/grammar/grammar.h"

namespace suri::grammar {

/// Names the calls that were made at one place in the text.
using FrameId = uint32_t;
/// The frame that is being built or, inside a frame, that frame itself.
constexpr FrameId kThisFrame = kUnbounded;

/// One way to have read the text so far.
struct Item {
  NodeId node;
  /// At a `repeat` node, the matches so far.
  uint32_t count;
  /// Where the node's rule was called.
  FrameId frame;

  auto operator<=>(const Item&) const = default;  // NOLINT(modernize-use-nullptr)

  uint64_t hash() const {
    const uint64_t mixed = ((uint64_t{frame} << 32 | node) + count * 0xD6E8FEB86659FD93);
    return (mixed ^ mixed >> 29) * 0x9E3779B97F4A7C15 >> 24;
  }
};

/// When `rule` ends, reading goes on from `then`.
struct Call {
  RuleId rule;
  Item then;

  auto operator<=>(const Call&) const = default;  // NOLINT(modernize-use-nullptr)

  uint64_t hash() const { return then.hash() + rule; }
};

/// Numbers lists from zero, giving equal lists the same number. References to them stay valid.
template <class T>
class Interner {
 public:
  uint32_t add(const std::vector<T>& list) {
    const auto [found, is_new] = ids_.try_emplace(list, lists_.size());
    if (is_new) {
      lists_.push_back(&found->first);
      bytes_ += kOverhead + list.size() * sizeof(T);
    }
    return found->second;
  }

  const std::vector<T>& operator[](uint32_t id) const { return *lists_[id]; }
  size_t size() const { return lists_.size(); }
  size_t bytes() const { return bytes_; }

 private:
  static constexpr size_t kOverhead = 96;

  struct Hash {
    size_t operator()(const std::vector<T>& list) const {
      uint64_t hash = 0;
      for (const T& element : list) hash = hash * 0x100000001B3 + element.hash();
      return hash;
    }
  };

  std::unordered_map<std::vector<T>, uint32_t, Hash> ids_;
  std::vector<const std::vector<T>*> lists_;
  size_t bytes_ = 0;
};

/// A work list that takes each item once, and is emptied in constant time.
class Agenda {
 public:
  void clear() { items_.clear(); }

  void add(Item item) {
    if (2 * items_.size() >= slots_.size()) grow();
    size_t slot = item.hash() & (slots_.size() - 1);
    // A slot is in use only if the item that it points to points back.
    while (slots_[slot] < items_.size() && items_[slots_[slot]].slot == slot) {
      if (items_[slots_[slot]].item == item) return;
      slot = (slot + 1) & (slots_.size() - 1);
    }
    slots_[slot] = items_.size();
    items_.push_back({item, static_cast<uint32_t>(slot)});
  }

  size_t size() const { return items_.size(); }
  Item operator[](size_t index) const { return items_[index].item; }

 private:
  struct Entry {
    Item item;
    uint32_t slot;
  };

  void grow() {
    std::vector<Entry> old;
    old.swap(items_);
    slots_.resize(2 * slots_.size());
    for (const Entry& entry : old) add(entry.item);
  }

  std::vector<Entry> items_;
  std::vector<uint32_t> slots_ = std::vector<uint32_t>(256);
};

}  // namespace suri::grammar
