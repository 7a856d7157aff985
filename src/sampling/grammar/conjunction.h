#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sampling/grammar/schema_reader.h"

namespace suri::grammar {

/// Conjunctions with equal keys are the same.
using ConjunctionKey = std::vector<uintptr_t>;

/// What all the conjunctions of one document share.
struct Reasoning {
  Budget& budget;
  /// Answers of `is_impossible`, by key and depth.
  std::map<std::pair<ConjunctionKey, int>, bool> impossible;
  /// How many tests of a listed value are under way, one inside another.
  int nested_tests = 0;
};

/// Several schemas that one value must all satisfy. This is how `allOf`, `$ref` and a branch of a
/// choice combine with the keywords beside them.
class Conjunction {
 public:
  explicit Conjunction(Reasoning& reasoning) : reasoning_(&reasoning) {}

  Budget& budget() const { return reasoning_->budget; }

  /// Null adds nothing.
  void add(const Schema* schema);
  Conjunction with(const Schema* schema) const;
  /// One with no parts, for a value inside this one.
  Conjunction inner() const;
  /// The parts that a validator applies for `schema`.
  Conjunction validating(const Schema* schema) const;
  const std::vector<const Schema*>& parts() const { return parts_; }
  ConjunctionKey key() const;
  /// The first part for which `holds` is true. There is one.
  const Schema& first(bool (*holds)(const Schema&)) const;

  /// A choice that no branch has been taken for, or null.
  const Choice* open_choice() const;
  Conjunction with_branch(const Choice& choice, const Schema* branch) const;

  /// Whether a part's choice, exclusion, condition or `contains`, at this address, is dealt with.
  bool is_decided(const void* keyword) const;
  /// Notes that it is. Parts that are added later cannot widen `written_types`.
  void decide(const void* keyword);

  /// No value of another type is written for it.
  Types written_types() const;
  void limit_types(Types types) { limit_ &= types; }

  /// The value is an item of a set, or is inside one, so equal values must look the same.
  bool is_in_set() const { return is_in_set_; }
  void put_in_set() { is_in_set_ = true; }

  /// Whether the value satisfies every keyword but `format`.
  bool admits_wholly(const Json& value) const;

  // The rest of the methods look past open choices.

  Types types() const;
  Count count(Count Schema::*which) const;
  bool lists_values() const;
  /// Nothing unless there is an `enum` or a `const`: then its values that the rest admits.
  std::optional<std::vector<const Json*>> values() const;
  bool admits(const Json& value) const;
  /// Nothing if any number may be written, in any way.
  std::optional<Automaton> numbers() const;
  /// Nothing if there is no pattern or format. Lengths are left out.
  std::optional<Automaton> strings(bool with_formats) const;

  Conjunction item(size_t index) const;
  Conjunction property(const std::string& name) const;
  Conjunction property_names() const;
  /// The names in `properties`, and then those that are only in `required`.
  std::vector<std::string> listed_names() const;
  /// Whether a property that is not listed is written even if nothing needs one.
  bool offers_extras() const;

  /// True only if no value `among` those types can satisfy it. It looks `depth` levels into choices
  /// and properties.
  bool is_impossible(int depth, Types among = kAnyType) const;
  /// True only if no value `among` those types can satisfy both this and `other`.
  bool rules_out(const Schema* other, Types among = kAnyType) const;

 private:
  bool admits_container(const Json& value) const;
  bool passes_tests(const Schema& part, const Json& value) const;
  bool satisfies(const Schema* schema, const Json& value) const;
  bool is_known_impossible(int depth) const;
  void note_decision(const void* keyword);

  Reasoning* reasoning_;
  std::vector<const Schema*> parts_;
  std::vector<uintptr_t> decided_;  // ascending
  size_t branches_taken_ = 0;
  Types limit_ = kAnyType;
  bool ignores_tags_ = false;
  /// For `rules_out`, whose answer decides exclusions and conditions and so cannot rest on them.
  bool skips_tests_ = false;
  bool is_in_set_ = false;
};

/// The schemas that one part applies to the property `name`.
std::vector<const Schema*> property_schemas(Budget& budget, const Schema& part,
                                            const std::string& name);

}  // namespace suri::grammar
