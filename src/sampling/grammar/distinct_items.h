#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "sampling/grammar/recognizer.h"
#include "sampling/grammar/token_index.h"

namespace suri::grammar {

/// Enforces `uniqueItems`, which no grammar can. The grammar marks the brackets and commas of such
/// an array, here called a set. This follows the JSON inside it, and bans the tokens that would
/// repeat an item or leave only repeats to finish with.
///
/// Values are compared by their hashes, so a collision bans too much and never too little. Inside a
/// set the grammar gives a string one spelling, and a number no exponent.
class DistinctItems {
 public:
  /// An open array or object. A member is an array's item, or an object's key.
  struct Container {
    bool is_object = false;
    /// Its members must differ, and one is being read. Keys must, or their values could hide.
    bool compares = false;
    /// An earlier member started as this one has, so this one may yet repeat it.
    bool is_familiar = false;
    /// The item has ended, and equals an earlier one.
    bool repeats = false;
    /// Hashes: one that no other container has; of that and the member's text so far; of the last
    /// key; and of the members that have ended.
    uint64_t salt = 0;
    uint64_t spelling = 0;
    uint64_t key = 0;
    uint64_t contents = 0;
  };

  /// A place in the reply.
  struct Place {
    enum class Within : uint8_t { nothing, string, escape, word, fraction };

    /// From the outermost set inwards.
    std::vector<Container> open;
    Within within = Within::nothing;
    bool after_closer = false;
    /// The point and zeros that count only if another digit follows.
    bool holds_point = false;
    uint32_t held_zeros = 0;
    /// The hash of the string, number or word so far.
    uint64_t scalar = 0;
    uint64_t containers_opened = 0;
    /// How many hashes had been seen here.
    size_t seen = 0;
  };

  DistinctItems(Recognizer& recognizer, const TokenIndex& tokens)
      : recognizer_(recognizer), tokens_(tokens) {}

  bool is_inside() const { return !place_.open.empty(); }
  const Place& place() const { return place_; }
  /// To a place that it has passed.
  void go_back(const Place& place);

  // In these, `state` is the recogniser's at the current place. They throw `Error` past a limit.

  void accept(State state, std::string_view text);
  /// Whether the grammar allows `text`, but a set does not.
  bool forbids(State state, std::string_view text);
  /// Takes the tokens that `forbids` out of those that the grammar allows.
  void ban_repeats(State state, TokenMask& allowed);

 private:
  struct Trial {
    State state;
    Place place;
    /// In a search, the next byte to try.
    int next = 0;
  };

  void ban_in_trie(std::span<const TrieNode> trie, State state, TokenMask& allowed);
  /// Whether some way on from here repeats nothing.
  bool can_go_on(const Trial& start);

  /// Moves past a byte that the grammar allows in `state`. False if that repeats a member.
  bool read(Place& place, State state, uint8_t byte);
  bool read_in_string(Place& place, uint8_t byte);
  void read_in_word(Place& place, uint8_t byte);
  bool read_separator(Place& place, State state, uint8_t byte);
  void open(Place& place, uint8_t byte, bool is_set);
  /// Adds a byte to the text of the members that are being read, in the `depth` outer containers.
  void spell(Place& place, size_t depth, uint8_t byte);
  void end_value(Place& place, uint64_t hash);
  /// Notes a hash, and returns whether it had been seen before.
  bool see(Place& place, uint64_t hash);
  /// Forgets the hashes that were seen after `place`.
  void forget_after(const Place& place);

  Recognizer& recognizer_;
  const TokenIndex& tokens_;
  Place place_;
  /// Of every start of a member's text, and of every item's value.
  std::unordered_set<uint64_t> seen_;
  std::vector<uint64_t> seen_in_order_;
};

}  // namespace suri::grammar
