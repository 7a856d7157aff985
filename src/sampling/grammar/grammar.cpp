#include "sampling/grammar/grammar.h"

#include <unordered_map>
#include <utility>

#include "base/error.h"

namespace suri::grammar {
namespace {

using Piece = GrammarBuilder::Piece;

constexpr size_t kMaxNodes = 1'000'000;

}  // namespace

NodeId GrammarBuilder::add(Node node) {
  if (grammar_.nodes.size() == kMaxNodes) fail("the grammar has more than {} elements", kMaxNodes);
  grammar_.nodes.push_back(node);
  return grammar_.nodes.size() - 1;
}

Piece GrammarBuilder::single(Node node) {
  const NodeId id = add(node);
  return {id, id};
}

Piece GrammarBuilder::nothing() { return single({}); }

Piece GrammarBuilder::bytes(std::string_view text) {
  Piece piece = nothing();
  for (const uint8_t byte : text) {
    piece = sequence(piece, single({.kind = Node::Kind::byte, .low = byte, .high = byte}));
  }
  return piece;
}

Piece GrammarBuilder::marked_byte(uint8_t byte) {
  grammar_.has_marks = true;
  return single({Node::Kind::byte, 0, Node::kMarked, byte, byte});
}

Piece GrammarBuilder::character(const CharacterSet& set) {
  const NodeId exit = add({});
  std::optional<NodeId> entry;
  // Characters share their last bytes' nodes, so that the recogniser has fewer states.
  std::unordered_map<uint64_t, NodeId> shared;
  for (const std::vector<Range>& form : set.utf8_forms()) {
    NodeId next = exit;
    for (size_t i = form.size(); i-- > 0;) {
      const Range range = form[i];
      const auto [found, is_new] =
          shared.try_emplace(uint64_t{next} << 16 | range.first << 8 | range.last);
      if (is_new) found->second = add({Node::Kind::byte, next, 0, range.first, range.last});
      next = found->second;
    }
    entry = entry ? add({Node::Kind::split, next, *entry}) : next;
  }
  return {entry.value(), exit};
}

Piece GrammarBuilder::token(Token token, bool negated) {
  return single(
      {negated ? Node::Kind::other_token : Node::Kind::token, 0, static_cast<uint32_t>(token)});
}

Piece GrammarBuilder::call(RuleId rule) { return single({Node::Kind::call, 0, rule}); }

Piece GrammarBuilder::sequence(Piece first, Piece second) {
  grammar_.nodes[first.exit].next = second.entry;
  return {first.entry, second.exit};
}

Piece GrammarBuilder::either(Piece first, Piece second) {
  const Piece join = nothing();
  return {add({Node::Kind::split, sequence(first, join).entry, sequence(second, join).entry}),
          join.exit};
}

Piece GrammarBuilder::repeat(Piece body, uint32_t least, uint32_t most) {
  if (least == 0 && most == 1) return either(body, nothing());
  if (least <= 1 && most == kUnbounded) {
    const Piece loop = single({Node::Kind::split, 0, body.entry});
    const Piece once_or_more = sequence(body, loop);
    return least == 0 ? loop : once_or_more;
  }
  const RuleId rule = declare();
  define(rule, body);
  return single({Node::Kind::repeat, 0, rule, least, most});
}

RuleId GrammarBuilder::declare() {
  grammar_.rules.emplace_back();
  return grammar_.rules.size() - 1;
}

void GrammarBuilder::define(RuleId rule, Piece body) {
  grammar_.rules[rule].start = sequence(body, single({Node::Kind::end, 0, rule})).entry;
}

// Works back from the rules' ends, in linear time: a node can reach its end once enough of the
// nodes that it depends on can.
std::vector<bool> GrammarBuilder::rules_that_match(bool only_empty) const {
  const std::vector<Node>& nodes = grammar_.nodes;
  // Linked lists of each node's dependants. Link 2n or 2n + 1 is from node n.
  constexpr uint32_t kNoLink = kUnbounded;
  std::vector<uint32_t> first_link(nodes.size(), kNoLink);
  std::vector<uint32_t> next_link(2 * nodes.size());
  const auto depend = [&](uint32_t link, NodeId on) {
    next_link[link] = std::exchange(first_link[on], link);
  };
  std::vector<int8_t> missing(nodes.size(), 1);
  std::vector<NodeId> ready;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    if (node.kind == Node::Kind::end) {
      missing[id] = 0;
      ready.push_back(id);
      continue;
    }
    if (only_empty && node.kind <= Node::Kind::other_token) continue;
    depend(2 * id, node.next);
    if (node.kind == Node::Kind::split) depend(2 * id + 1, node.operand);
    if (node.kind == Node::Kind::call || (node.kind == Node::Kind::repeat && node.low > 0)) {
      depend(2 * id + 1, grammar_.rules[node.operand].start);
      missing[id] = 2;
    }
  }
  while (!ready.empty()) {
    const NodeId id = ready.back();
    ready.pop_back();
    for (uint32_t link = first_link[id]; link != kNoLink; link = next_link[link]) {
      if (--missing[link / 2] == 0) ready.push_back(link / 2);
    }
  }
  std::vector<bool> matches;
  matches.reserve(grammar_.rules.size());
  for (const Grammar::Rule& rule : grammar_.rules) matches.push_back(missing[rule.start] <= 0);
  return matches;
}

NodeId GrammarBuilder::skip_jumps(NodeId id) {
  NodeId target = id;
  while (grammar_.nodes[target].kind == Node::Kind::jump) target = grammar_.nodes[target].next;
  while (id != target) id = std::exchange(grammar_.nodes[id].next, target);
  return target;
}

Grammar GrammarBuilder::finish() && {
  const std::vector<bool> matches_empty = rules_that_match(true);
  for (RuleId rule = 0; rule < grammar_.rules.size(); ++rule) {
    grammar_.rules[rule] = {skip_jumps(grammar_.rules[rule].start), matches_empty[rule]};
  }
  for (Node& node : grammar_.nodes) {
    if (node.kind != Node::Kind::end) node.next = skip_jumps(node.next);
    if (node.kind == Node::Kind::split) node.operand = skip_jumps(node.operand);
    // Empty matches make up any shortfall, so the recogniser need only count the others.
    if (node.kind == Node::Kind::repeat && matches_empty[node.operand]) node.low = 0;
  }
  return std::move(grammar_);
}

}  // namespace suri::grammar
