#include "sampling/grammar/cases.h"

#include "sampling/grammar/violations.h"

namespace suri::grammar {
namespace {

/// How far into a case to look for a contradiction before it is split further.
constexpr int kPruningDepth = 2;

void add_if_possible(std::vector<Conjunction>& cases, Conjunction one) {
  if (!one.is_impossible(kPruningDepth)) cases.push_back(std::move(one));
}

Cases choice_cases(const Conjunction& schema, const Choice& choice, DerivedSchemas& derived) {
  Cases cases{Cases::Kind::branches, {choice.owner, choice.exclusive ? "oneOf" : "anyOf"}};
  std::vector<Types> written;
  for (const Schema* branch : choice.branches) {
    cases.usual.push_back(schema.with_branch(choice, branch));
    written.push_back(cases.usual.back().written_types());
  }
  std::vector<std::vector<size_t>> rivals(written.size());
  for (size_t i = 0; choice.exclusive && i < written.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (cases.usual[i].rules_out(choice.branches[j], written[i] | written[j])) continue;
      rivals[i].push_back(j);
      rivals[j].push_back(i);
    }
  }
  for (size_t i = 0; i < rivals.size(); ++i) {
    for (const size_t j : rivals[i]) {
      cases.usual[i].add(derived.negation({cases.origin, choice.branches[j], true}));
    }
  }
  return cases;
}

Cases exclusion_cases(Conjunction schema, const Exclusion& exclusion, DerivedSchemas& derived) {
  Cases cases{exclusion.is_rival ? Cases::Kind::rival : Cases::Kind::exact, exclusion.origin};
  schema.decide(&exclusion);
  if (schema.rules_out(exclusion.schema)) {
    cases.usual.push_back(std::move(schema));
    return cases;
  }
  const Violations violations = find_violations(schema, exclusion, derived);
  for (const Schema* way : violations.usual) {
    // Looking for a contradiction is worth its cost only where cases multiply.
    if (violations.usual.size() == 1) {
      cases.usual.push_back(schema.with(way));
    } else {
      add_if_possible(cases.usual, schema.with(way));
    }
  }
  for (const Schema* way : violations.last_resorts) cases.last_resorts.push_back(schema.with(way));
  return cases;
}

Cases condition_cases(Conjunction schema, const Condition& condition, DerivedSchemas& derived) {
  Cases cases{Cases::Kind::exact, condition.origin};
  schema.decide(&condition);
  if (!schema.rules_out(condition.test)) {
    add_if_possible(cases.usual, schema.with(condition.test).with(condition.then));
    schema.add(derived.negation({condition.origin, condition.test}));
  }
  add_if_possible(cases.usual, schema.with(condition.otherwise));
  return cases;
}

Cases contains_cases(Conjunction schema, const Schema& part, DerivedSchemas& derived) {
  Cases cases{Cases::Kind::exact, {&part, "contains"}};
  schema.decide(&part.contains);
  for (size_t i = 0; i < kSearchedItems; ++i) {
    add_if_possible(cases.usual, schema.with(derived.with_item(cases.origin, i, part.contains)));
  }
  schema.limit_types(~kArray);
  add_if_possible(cases.usual, std::move(schema));
  return cases;
}

const Exclusion* open_exclusion(const Conjunction& schema, bool is_rival) {
  for (const Schema* part : schema.parts()) {
    for (const Exclusion& exclusion : part->exclusions) {
      if (exclusion.is_rival == is_rival && !schema.is_decided(&exclusion)) return &exclusion;
    }
  }
  return nullptr;
}

}  // namespace

// Exclusions go before conditions, so that an `if` that cannot fail is not split any further.
// Rivals go last, when it is known which properties the value has.
std::optional<Cases> split(const Conjunction& schema, DerivedSchemas& derived) {
  if (const Choice* choice = schema.open_choice()) return choice_cases(schema, *choice, derived);
  if (schema.lists_values()) return std::nullopt;
  if (const Exclusion* exclusion = open_exclusion(schema, false)) {
    return exclusion_cases(schema, *exclusion, derived);
  }
  for (const Schema* part : schema.parts()) {
    for (const Condition& condition : part->conditions) {
      if (!schema.is_decided(&condition)) return condition_cases(schema, condition, derived);
    }
    if (part->contains != nullptr && !schema.is_decided(&part->contains)) {
      return contains_cases(schema, *part, derived);
    }
  }
  const Exclusion* rival = open_exclusion(schema, true);
  if (rival == nullptr) return std::nullopt;
  return exclusion_cases(schema, *rival, derived);
}

}  // namespace suri::grammar
