#include "sampling/grammar/automaton.h"

#include <algorithm>
#include <map>

namespace suri::grammar {
namespace {

/// A unit of work is a step that allocates nothing.
constexpr size_t kEdgeWork = 8;

Automaton without_dead_ends(std::vector<Automaton::State> states) {
  std::vector<StateKey> sources(states.size());
  std::vector<bool> alive(states.size());
  StateKey pending;
  for (uint32_t id = 0; id < states.size(); ++id) {
    for (const Automaton::Edge& edge : states[id].edges) sources[edge.to].push_back(id);
    if (states[id].accepts) pending.push_back(id);
  }
  while (!pending.empty()) {
    const uint32_t id = pending.back();
    pending.pop_back();
    if (!alive[id]) pending.insert(pending.end(), sources[id].begin(), sources[id].end());
    alive[id] = true;
  }
  Automaton kept;
  StateKey renamed(states.size());
  for (uint32_t id = 0; id < states.size(); ++id) {
    renamed[id] = kept.states.size();
    if (alive[id]) kept.states.push_back(std::move(states[id]));
  }
  for (Automaton::State& state : kept.states) {
    std::erase_if(state.edges, [&](const Automaton::Edge& edge) { return !alive[edge.to]; });
    for (Automaton::Edge& edge : state.edges) edge.to = renamed[edge.to];
  }
  return kept;
}

StateKey step(Budget& budget, const Automaton& automaton, const StateKey& from, char32_t c) {
  StateKey to;
  for (const uint32_t id : from) {
    budget.spend(1 + automaton.states[id].edges.size());
    for (const Automaton::Edge& edge : automaton.states[id].edges) {
      if (edge.on.contains(c)) to.push_back(edge.to);
    }
  }
  sort_unique(to);
  return to;
}

StateKey start_of(const Automaton& automaton) { return StateKey(automaton.empty() ? 0 : 1, 0); }

bool any_accepts(const Automaton& automaton, const StateKey& ids) {
  return std::any_of(ids.begin(), ids.end(),
                     [&](uint32_t id) { return automaton.states[id].accepts; });
}

}  // namespace

Automaton explore(Budget& budget, const StateKey& start,
                  const std::function<bool(const StateKey&, const AddEdge&)>& visit) {
  std::map<StateKey, uint32_t> ids{{start, 0}};
  std::vector<const StateKey*> keys{&ids.begin()->first};
  std::map<uint32_t, std::vector<Range>> edges;  // by target
  const AddEdge add_edge = [&](const CharacterSet& on, const StateKey& key) {
    budget.spend(1);
    if (on.empty()) return;
    budget.spend(kEdgeWork + on.ranges().size() + key.size());
    const auto [found, is_new] = ids.try_emplace(key, keys.size());
    if (is_new) keys.push_back(&found->first);
    std::vector<Range>& ranges = edges[found->second];
    ranges.insert(ranges.end(), on.ranges().begin(), on.ranges().end());
  };
  std::vector<Automaton::State> states;
  while (states.size() < keys.size()) {
    budget.spend(kEdgeWork);
    Automaton::State state{visit(*keys[states.size()], add_edge)};
    for (auto& [to, ranges] : edges) state.edges.push_back({CharacterSet(std::move(ranges)), to});
    edges.clear();
    states.push_back(std::move(state));
  }
  return without_dead_ends(std::move(states));
}

Automaton of_length(Budget& budget, Count length) {
  return explore(budget, {0}, [&](const StateKey& key, const AddEdge& add_edge) {
    const uint32_t count = key[0];
    const bool count_matters = length.most != kUnbounded || count < length.least;
    if (count < length.most) add_edge(CharacterSet::all(), {count + count_matters});
    return length.holds(count);
  });
}

Automaton one_of(Budget& budget, std::vector<std::u32string> words) {
  std::sort(words.begin(), words.end());
  // A state is a run of words, and the length of their common prefix.
  const StateKey all{0, static_cast<uint32_t>(words.size()), 0};
  return explore(budget, all, [&](const StateKey& key, const AddEdge& add_edge) {
    const uint32_t end = key[1];
    const uint32_t depth = key[2];
    uint32_t at = key[0];
    while (at < end && words[at].size() == depth) ++at;
    const bool is_word = at != key[0];
    while (at < end) {
      const uint32_t first = at;
      while (at < end && words[at][depth] == words[first][depth]) ++at;
      add_edge(CharacterSet::of(words[first][depth]), {first, at, depth + 1});
    }
    return is_word;
  });
}

Automaton intersect(Budget& budget, const Automaton& first, const Automaton& second) {
  if (first.empty() || second.empty()) return {};
  return explore(budget, {0, 0}, [&](const StateKey& key, const AddEdge& add_edge) {
    const Automaton::State& a = first.states[key[0]];
    const Automaton::State& b = second.states[key[1]];
    for (const Automaton::Edge& x : a.edges) {
      for (const Automaton::Edge& y : b.edges) {
        budget.spend((x.on.ranges().size() + y.on.ranges().size()) / 4);
        add_edge(x.on & y.on, {x.to, y.to});
      }
    }
    return a.accepts && b.accepts;
  });
}

Automaton complement(Budget& budget, const Automaton& automaton) {
  return explore(budget, start_of(automaton), [&](const StateKey& ids, const AddEdge& add_edge) {
    StateKey cuts{0, kLastCharacter + 1};
    for (const uint32_t id : ids) {
      for (const Automaton::Edge& edge : automaton.states[id].edges) {
        budget.spend(edge.on.ranges().size());
        for (const Range range : edge.on.ranges()) {
          cuts.push_back(range.first);
          cuts.push_back(range.last + 1);
        }
      }
    }
    sort_unique(cuts);
    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
      add_edge({Range{cuts[i], cuts[i + 1] - 1}}, step(budget, automaton, ids, cuts[i]));
    }
    return !any_accepts(automaton, ids);
  });
}

bool accepts(Budget& budget, const Automaton& automaton, std::u32string_view text) {
  StateKey ids = start_of(automaton);
  budget.spend(1 + text.size());
  for (const char32_t c : text) ids = step(budget, automaton, ids, c);
  return any_accepts(automaton, ids);
}

}  // namespace suri::grammar
