#include "sampling/grammar/recognizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "sampling/grammar/budget.h"

namespace suri::grammar {
namespace {

/// A unit is about one item handled. Each adds at most 16 bytes or so, which bounds memory too.
constexpr size_t kMaxWork = 4'000'000;

}  // namespace

Recognizer::ByteClasses Recognizer::classify_bytes(const Grammar& grammar) {
  std::array<bool, 257> starts_class{};
  for (const Node& node : grammar.nodes) {
    if (node.kind == Node::Kind::byte) starts_class[node.low] = starts_class[node.high + 1] = true;
  }
  ByteClasses class_of{};
  for (int byte = 1; byte < 256; ++byte) class_of[byte] = class_of[byte - 1] + starts_class[byte];
  return class_of;
}

Recognizer::Recognizer(const std::shared_ptr<const Grammar>& grammar)
    : Recognizer(grammar, classify_bytes(*grammar)) {}

Recognizer::Recognizer(std::shared_ptr<const Grammar> grammar, const ByteClasses& class_of)
    : grammar_(std::move(grammar)), class_of_(class_of), class_count_(class_of.back() + 1) {
  intern(items_);  // kDead
}

Recognizer Recognizer::blank() const { return {grammar_, class_of_}; }

State Recognizer::start() {
  items_ = {{grammar_->rules[Grammar::kTop].start, 0, frames_.add({})}};
  return intern(items_);
}

void Recognizer::spend(size_t work) {
  work_ += work;
  if (work_ > kMaxWork) {
    fail("the grammar is too ambiguous: one token needs more than {} steps of matching", kMaxWork);
  }
  if (passes_a_checkpoint(work_, work)) CancelScope::check();
}

size_t Recognizer::bytes() const {
  return frames_.bytes() + kernels_.bytes() + expansion_bytes_ + table_.size() * sizeof(State);
}

State Recognizer::intern(std::vector<Item>& items) {
  sort_unique(items);
  const State state = kernels_.add(items);
  if (state == expansions_.size()) {
    expansions_.emplace_back();
    table_.resize(table_.size() + class_count_, kUnknown);
    spend(16 + class_count_ / 4);
  }
  return state;
}

template <class Reads>
State Recognizer::advance(State state, Reads reads) {
  const std::vector<Item>& readers = expand(state).readers;
  items_.clear();
  for (const Item& item : readers) {
    const Node& node = grammar_->nodes[item.node];
    if (reads(node)) items_.push_back({node.next, 0, item.frame});
  }
  spend(readers.size() / 8 + items_.size());
  return items_.empty() ? kDead : intern(items_);
}

State Recognizer::learn_step(State state, uint8_t byte) {
  const State next = advance(state, [&](const Node& node) {
    return node.kind == Node::Kind::byte && node.low <= byte && byte <= node.high;
  });
  return table_[state * class_count_ + class_of_[byte]] = next;
}

State Recognizer::step(State state, std::string_view text) {
  for (const char byte : text) state = step(state, byte);
  return state;
}

State Recognizer::step_spelled(State state, std::string_view text) {
  for (const uint8_t byte : text) {
    state = advance(state, [&](const Node& node) {
      return node.kind == Node::Kind::byte && node.low == byte && node.high == byte;
    });
  }
  return state;
}

State Recognizer::step_token(State state, Token token, bool is_text) {
  return advance(state, [&](const Node& node) {
    return node.operand == static_cast<uint32_t>(token)
               ? node.kind == Node::Kind::token
               : node.kind == Node::Kind::other_token && is_text;
  });
}

State Recognizer::either(State first, State second) {
  items_ = kernels_[first];
  items_.insert(items_.end(), kernels_[second].begin(), kernels_[second].end());
  return intern(items_);
}

std::vector<Node> Recognizer::token_nodes(State state) {
  std::vector<Node> nodes;
  for (const Item& item : expand(state).readers) {
    if (grammar_->nodes[item.node].kind != Node::Kind::byte)
      nodes.push_back(grammar_->nodes[item.node]);
  }
  return nodes;
}

bool Recognizer::is_marked(State state, uint8_t byte) {
  const std::vector<Item>& readers = expand(state).readers;
  spend(readers.size() / 32);
  return std::any_of(readers.begin(), readers.end(), [&](const Item& item) {
    const Node& node = grammar_->nodes[item.node];
    return node.kind == Node::Kind::byte && node.operand == Node::kMarked && node.low == byte;
  });
}

void Recognizer::resume_callers(RuleId rule, FrameId frame) {
  const std::vector<Call>& calls = frames_[frame];
  auto call = std::partition_point(calls.begin(), calls.end(),
                                   [&](const Call& other) { return other.rule < rule; });
  for (; call != calls.end() && call->rule == rule; ++call) {
    Item then = call->then;
    if (then.frame == kThisFrame) then.frame = frame;
    agenda_.add(then);
    spend(1);
  }
}

const Recognizer::Expansion& Recognizer::expand(State state) {
  if (expansions_[state].done) return expansions_[state];
  Expansion expansion{.done = true};
  calls_.clear();
  agenda_.clear();
  for (const Item& item : kernels_[state]) agenda_.add(item);
  const auto call = [&](RuleId rule, Item then) {
    calls_.push_back({rule, then});
    agenda_.add({grammar_->rules[rule].start, 0, kThisFrame});
  };
  for (size_t i = 0; i < agenda_.size(); ++i) {
    spend(1);
    const Item item = agenda_[i];
    const Node& node = grammar_->nodes[item.node];
    const Item next{node.next, 0, item.frame};
    switch (node.kind) {
      case Node::Kind::split:
        agenda_.add(next);
        agenda_.add({node.operand, 0, item.frame});
        break;
      case Node::Kind::call:
        call(node.operand, next);
        if (grammar_->rules[node.operand].matches_empty) agenda_.add(next);
        break;
      case Node::Kind::repeat:
        if (item.count >= node.low) agenda_.add(next);
        if (item.count < node.high) {
          const bool count_matters = node.high != kUnbounded || item.count < node.low;
          call(node.operand, {item.node, item.count + count_matters, item.frame});
        }
        break;
      case Node::Kind::end:
        expansion.may_end |= node.operand == Grammar::kTop;
        // An empty match was followed when the rule was called.
        if (item.frame != kThisFrame) resume_callers(node.operand, item.frame);
        break;
      default:
        expansion.readers.push_back(item);
    }
  }
  const FrameId frame = make_frame();
  for (Item& item : expansion.readers) {
    if (item.frame == kThisFrame) item.frame = frame;
  }
  expansion_bytes_ += sizeof(Expansion) + expansion.readers.capacity() * sizeof(Item);
  return expansions_[state] = std::move(expansion);
}

// A call at the very end of a rule returns straight to that rule's callers. Right recursion then
// costs no more than a loop, and comes back to the same states.
FrameId Recognizer::make_frame() {
  const auto only_returns = [&](Item item) {
    const Node& node = grammar_->nodes[item.node];
    return node.kind == Node::Kind::end && node.operand != Grammar::kTop &&
           item.frame != kThisFrame;
  };
  std::vector<Call> frame;
  for (const Call& call : calls_) {
    agenda_.clear();
    agenda_.add(call.then);
    for (size_t i = 0; i < agenda_.size(); ++i) {
      const Item then = agenda_[i];
      if (only_returns(then)) {
        resume_callers(grammar_->nodes[then.node].operand, then.frame);
      } else {
        frame.push_back({call.rule, then});
      }
    }
  }
  spend(frame.size());
  sort_unique(frame);
  return frames_.add(frame);
}

void Recognizer::keep_only(std::span<State* const> states) {
  // A frame points only to earlier ones, and renaming them in order keeps each frame sorted.
  std::vector<bool> needed(frames_.size());
  for (const State* state : states) {
    for (const Item& item : kernels_[*state]) needed[item.frame] = true;
  }
  for (FrameId frame = frames_.size(); frame-- > 0;) {
    if (!needed[frame]) continue;
    for (const Call& call : frames_[frame]) {
      if (call.then.frame != kThisFrame) needed[call.then.frame] = true;
    }
  }
  Interner<Call> kept;
  std::vector<FrameId> renamed(frames_.size());
  for (FrameId frame = 0; frame < frames_.size(); ++frame) {
    if (!needed[frame]) continue;
    calls_ = frames_[frame];
    for (Call& call : calls_) {
      if (call.then.frame != kThisFrame) call.then.frame = renamed[call.then.frame];
    }
    renamed[frame] = kept.add(calls_);
  }

  frames_ = std::move(kept);
  const Interner<Item> old_kernels = std::exchange(kernels_, {});
  expansions_.clear();
  table_.clear();
  expansion_bytes_ = 0;
  items_.clear();
  intern(items_);  // kDead
  for (State* state : states) {
    items_ = old_kernels[*state];
    for (Item& item : items_) item.frame = renamed[item.frame];
    *state = intern(items_);
  }
}

}  // namespace suri::grammar
