#include "sampling/grammar/pattern.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "sampling/grammar/regex.h"

namespace suri::grammar {
namespace {

enum class Amount { nothing, something, either };

/// A set of the things that may stand on one side of a place in the text.
using Neighbours = uint8_t;
constexpr Neighbours kWordCharacter = 1;
constexpr Neighbours kOtherCharacter = 2;
constexpr Neighbours kEdgeOfText = 4;
constexpr Neighbours kNoWord = kOtherCharacter | kEdgeOfText;
constexpr Neighbours kAnyNeighbour = kWordCharacter | kNoWord;

bool has_boundary(const Regex& regex) {
  return regex.kind == Regex::Kind::boundary || regex.kind == Regex::Kind::not_boundary ||
         std::any_of(regex.parts.begin(), regex.parts.end(), has_boundary);
}

/// Builds a Thompson automaton backwards: each part is given the node that follows it.
class PatternBuilder {
 public:
  explicit PatternBuilder(Budget& budget) : budget_(budget) {
    add({});
    add({{kAccept}, {{CharacterSet::all(), kAnything}}});
  }

  Automaton search(const Regex& regex) {
    tracks_words_ = has_boundary(regex);
    const uint32_t at_start = build(regex, kAnything, {Amount::nothing});
    const uint32_t later = add({{build(regex, kAnything, {Amount::something})}});
    nodes_[later].edges = {{CharacterSet::all(), later}};
    return extract(add({{at_start}, nodes_[later].edges}), kOtherCharacter);
  }

 private:
  static constexpr uint32_t kAccept = 0;
  static constexpr uint32_t kAnything = 1;

  struct Node {
    /// Reached without reading.
    StateKey skips;
    std::vector<Automaton::Edge> edges;
    /// The node can be passed only between these.
    Neighbours behind = kAnyNeighbour;
    Neighbours ahead = kAnyNeighbour;
  };

  /// A node has been reached, in the search with this number, with these things allowed next.
  struct Visit {
    uint32_t search = 0;
    Neighbours ahead = 0;
  };

  struct Place {
    /// The text before a part of the pattern, which decides what '^' does there.
    Amount before;
    /// What follows has not been built yet.
    bool in_loop = false;
  };

  uint32_t add(Node node) {
    budget_.spend(16);
    for (const Automaton::Edge& edge : node.edges) budget_.spend(edge.on.ranges().size());
    nodes_.push_back(std::move(node));
    return nodes_.size() - 1;
  }

  /// Whether `regex` matches some text always, never or sometimes.
  Amount consumed(const Regex& regex) {
    budget_.spend(1);
    if (regex.kind == Regex::Kind::character) return Amount::something;
    if (regex.kind >= Regex::Kind::start) return Amount::nothing;
    size_t always = 0;
    size_t never = 0;
    for (const Regex& part : regex.parts) {
      const Amount amount = consumed(part);
      always += amount == Amount::something;
      never += amount == Amount::nothing;
    }
    if (never == regex.parts.size()) return Amount::nothing;
    if (regex.kind == Regex::Kind::repeat && regex.count.least == 0) return Amount::either;
    const size_t needed = regex.kind == Regex::Kind::sequence ? 1 : regex.parts.size();
    return always >= needed ? Amount::something : Amount::either;
  }

  Place after(const Regex& regex, Place place) {
    if (place.before == Amount::something) return place;
    const Amount amount = consumed(regex);
    return {amount == Amount::nothing ? place.before : amount, place.in_loop};
  }

  uint32_t build(const Regex& regex, uint32_t next, Place place) {
    budget_.spend(1);
    switch (regex.kind) {
      case Regex::Kind::character:
        return add({{}, {{regex.characters, next}}});
      case Regex::Kind::sequence: {
        std::vector<Place> places{place};
        for (const Regex& part : regex.parts) places.push_back(after(part, places.back()));
        for (size_t i = regex.parts.size(); i-- > 0;) next = build(regex.parts[i], next, places[i]);
        return next;
      }
      case Regex::Kind::either: {
        Node fork;
        for (const Regex& part : regex.parts) fork.skips.push_back(build(part, next, place));
        return add(std::move(fork));
      }
      case Regex::Kind::repeat:
        return repeat(regex.parts[0], regex.count, next, place);
      case Regex::Kind::start:
        if (place.before == Amount::either) fail("'^' is not supported after an optional part");
        return place.before == Amount::nothing ? next : add({});
      case Regex::Kind::end:
        return add({.skips = {next}, .ahead = kEdgeOfText});
      case Regex::Kind::boundary:
        return add({{add({{next}, {}, kWordCharacter, kNoWord}),
                     add({{next}, {}, kNoWord, kWordCharacter})}});
      case Regex::Kind::not_boundary:
        return add({{add({{next}, {}, kWordCharacter, kWordCharacter}),
                     add({{next}, {}, kNoWord, kNoWord})}});
      default:
        return look_ahead(regex, next, place);
    }
  }

  uint32_t repeat(const Regex& body, Count count, uint32_t exit, Place first) {
    const Place later = after(body, first);
    uint32_t next = exit;
    uint32_t copies = count.most;
    if (count.most == kUnbounded) {
      next = add({{exit}});
      const uint32_t again = build(body, next, {later.before, true});
      nodes_[next].skips.push_back(again);
      // The first round needs a copy of its own only if '^' works differently in it.
      copies = std::max<uint32_t>(count.least, later.before != first.before);
    }
    while (copies-- > 0) {
      next = build(body, next, copies == 0 ? first : later);
      if (copies >= count.least) next = add({{next, exit}});
    }
    return next;
  }

  uint32_t look_ahead(const Regex& regex, uint32_t next, Place place) {
    if (place.in_loop) fail("look-ahead is not supported inside '*' or '+'");
    const uint32_t test = build(regex.parts[0], kAnything, place);
    const auto after = [&](Neighbours behind) {
      Automaton condition = extract(test, behind);
      if (regex.kind == Regex::Kind::not_ahead) condition = complement(budget_, condition);
      return embed(intersect(budget_, condition, extract(next, behind)));
    };
    if (!tracks_words_) return after(kOtherCharacter);
    return add({{add({{after(kWordCharacter)}, {}, kWordCharacter}),
                 add({{after(kOtherCharacter)}, {}, kNoWord})}});
  }

  /// Makes nodes of an automaton that reads the rest of the text.
  uint32_t embed(Automaton rest) {
    const uint32_t base = nodes_.size();
    for (Automaton::State& state : rest.states) {
      for (Automaton::Edge& edge : state.edges) edge.to += base;
      add({StateKey(state.accepts ? 1 : 0, kAccept), std::move(state.edges)});
    }
    return rest.empty() ? add({}) : base;
  }

  Automaton extract(uint32_t start, Neighbours behind) {
    visits_.resize(nodes_.size());
    // A key is twice a node, plus one after a word character.
    const StateKey first{2 * start + (behind == kWordCharacter)};
    return explore(budget_, first, [&](const StateKey& key, const AddEdge& add_edge) {
      ++search_;
      const Neighbours last = key[0] % 2 != 0 ? kWordCharacter : kOtherCharacter;
      bool accepts = false;
      std::vector<std::pair<uint32_t, Neighbours>> pending{{key[0] / 2, kAnyNeighbour}};
      while (!pending.empty()) {
        auto [id, ahead] = pending.back();
        pending.pop_back();
        budget_.spend(1);
        const Node& node = nodes_[id];
        Visit& visit = visits_[id];
        if (visit.search != search_) visit = {search_};
        ahead &= node.ahead & ~visit.ahead;
        if (ahead == 0 || (node.behind & last) == 0) continue;
        visit.ahead |= ahead;
        accepts |= id == kAccept && (ahead & kEdgeOfText) != 0;
        for (const uint32_t skip : node.skips) pending.emplace_back(skip, ahead);
        for (const Automaton::Edge& edge : node.edges) follow(edge, ahead, add_edge);
      }
      return accepts;
    });
  }

  void follow(const Automaton::Edge& edge, Neighbours ahead, const AddEdge& add_edge) const {
    if (!tracks_words_) {
      if (ahead != kEdgeOfText) add_edge(edge.on, {2 * edge.to});
      return;
    }
    if ((ahead & kWordCharacter) != 0) add_edge(edge.on & words_, {2 * edge.to + 1});
    if ((ahead & kOtherCharacter) != 0) add_edge(edge.on & others_, {2 * edge.to});
  }

  Budget& budget_;
  const CharacterSet words_ = word_characters();
  const CharacterSet others_ = ~words_;
  /// Telling words from other characters doubles the states, so it is done only for `\b`.
  bool tracks_words_ = false;
  std::vector<Node> nodes_;
  std::vector<Visit> visits_;  // by node
  uint32_t search_ = 0;
};

std::optional<std::string> format_pattern(std::string_view name) {
  std::string date =
      R"((?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
      R"(|(0[13578]|1[02])-31))"
      R"(|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  std::string time = minute + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + minute + ")";
  const std::string label = "[a-zA-Z0-9](-?[a-zA-Z0-9])*";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string hex = "[0-9a-fA-F]";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%)" + hex + "{2})*";
  const std::string ending = path + "(#" + path + ")?";
  const std::string host = R"(//[\w.~-]+(:\d+)?)";
  std::string uri = "[a-z][a-z0-9+.-]*:(" + host + "|(" + host + "[/?]|\\w)" + ending + ")";

  if (name == "date") return date;
  if (name == "time") return time;
  if (name == "date-time") return date + "T" + time;
  if (name == "duration") {
    const auto run = [](char a, char b, char c) {
      return format("({0}{1}({0}{2}({0}{3})?)?|{0}{2}({0}{3})?|{0}{3})", "\\d{1,6}", a, b, c);
    };
    return format("P({0}(T{1})?|T{1}|\\d{{1,6}}W)", run('Y', 'M', 'D'), run('H', 'M', 'S'));
  }
  if (name == "uuid") return format("{0}{{8}}(-{0}{{4}}){{3}}-{0}{{12}}", hex);
  if (name.size() == 5 && name.starts_with("uuid") && is_digit(name[4])) {  // from pydantic
    return format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-[89abAB]{0}{{3}}-{0}{{12}}", hex, name[4]);
  }
  if (name == "email" || name == "idn-email") {
    return R"([\w+-]+(\.[\w+-]+)*@()" + label + R"(\.)+[a-zA-Z]{2,})";
  }
  if (name == "hostname" || name == "idn-hostname") {
    return "(?=.{1,63}$)" + label + "(\\." + label + ")*";
  }
  if (name == "ipv4") return format("{0}(\\.{0}){{3}}", octet);
  if (name == "ipv6") {
    const auto groups = [&](int least, int most) {
      return format("{0}{{1,4}}(:{0}{{1,4}}){{{1},{2}}}", hex, least - 1, most - 1);
    };
    std::string forms = groups(8, 8) + "|" + groups(7, 7) + "::";
    for (int before = 0; before < 7; ++before) {
      forms +=
          "|" + (before > 0 ? groups(before, before) : "") + "::(" + groups(1, 7 - before) + ")?";
    }
    return forms;
  }
  if (name == "uri" || name == "iri") return uri;
  if (name == "uri-reference" || name == "iri-reference") {
    return uri + R"(|#)" + path + R"(|[\w.~-]*(/([\w.~-])" + ending + ")?)?";
  }
  if (name == "json-pointer") return "(/([^/~]|~[01])*)*";
  if (name == "regex" || name == "uri-template" || name == "relative-json-pointer") {
    fail("'{}' cannot be enforced; use a pattern", name);
  }
  return std::nullopt;
}

}  // namespace

Automaton matching(Budget& budget, std::string_view pattern) {
  budget.spend(pattern.size());
  return PatternBuilder(budget).search(parse_regex(budget, pattern));
}

std::optional<Automaton> with_format(Budget& budget, std::string_view name) {
  const std::optional<std::string> pattern = format_pattern(name);
  if (!pattern) return std::nullopt;
  return matching(budget, "^(" + *pattern + ")$");
}

}  // namespace suri::grammar
