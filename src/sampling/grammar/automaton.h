#pragma once

// Finite automata over characters. Patterns, formats, lengths, number bounds and property names
// are each one of these, so that any of them can be combined.

#include <functional>
#include <string>
#include <vector>

#include "sampling/grammar/budget.h"
#include "sampling/grammar/characters.h"
#include "sampling/grammar/grammar.h"

namespace suri::grammar {

/// Both ends are included.
struct Count {
  uint32_t least = 0;
  uint32_t most = kUnbounded;

  bool holds(size_t count) const { return least <= count && count <= most; }
  bool is_any() const { return least == 0 && most == kUnbounded; }
};

/// Nondeterministic, starting at state 0. From every state an accepting one can be reached.
struct Automaton {
  struct Edge {
    CharacterSet on;
    uint32_t to;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;
  };

  /// Accepts nothing.
  bool empty() const { return states.empty(); }

  std::vector<State> states;
};

/// Whatever tells one state from another while an automaton is being made.
using StateKey = std::vector<uint32_t>;
using AddEdge = std::function<void(const CharacterSet&, const StateKey&)>;

/// The states that can be reached from `start`. `visit` adds a state's edges, and returns whether
/// it accepts.
Automaton explore(Budget& budget, const StateKey& start,
                  const std::function<bool(const StateKey&, const AddEdge&)>& visit);

Automaton of_length(Budget& budget, Count length);
Automaton one_of(Budget& budget, std::vector<std::u32string> words);
Automaton intersect(Budget& budget, const Automaton& first, const Automaton& second);
Automaton complement(Budget& budget, const Automaton& automaton);
bool accepts(Budget& budget, const Automaton& automaton, std::u32string_view text);

}  // namespace suri::grammar
