#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sampling/grammar/schema_reader.h"

namespace suri::grammar {

/// Several schemas that one value must all satisfy. This is how `allOf`, `$ref` and a branch of a
/// choice combine with the keywords beside them.
class Conjunction {
 public:
  explicit Conjunction(Budget& budget) : budget_(&budget) {}

  /// Null adds nothing.
  void add(const Schema* schema);
  const std::vector<const Schema*>& parts() const { return parts_; }
  /// Conjunctions with equal keys are the same.
  std::vector<const void*> key() const;
  /// The first part for which `holds` is true. There is one.
  const Schema& first(bool (*holds)(const Schema&)) const;

  /// A choice that no branch has been taken for, or null.
  const Choice* open_choice() const;
  Conjunction with_branch(const Choice& choice, const Schema* branch) const;

  /// No value of another type is written for it.
  Types written_types() const;

  // The rest of the methods look past open choices.

  Types types() const;
  Count count(Count Schema::*which) const;
  /// Nothing unless there is an `enum` or a `const`: then its values that the rest admits.
  std::optional<std::vector<const Json*>> values() const;
  bool admits(const Json& value) const;
  /// Nothing if there is no bound or step.
  std::optional<Automaton> numbers() const;
  /// Nothing if there is no pattern or format. Lengths are left out.
  std::optional<Automaton> strings(bool with_formats) const;

  Conjunction item(size_t index) const;
  Conjunction property(const std::string& name) const;
  Conjunction property_names() const;

  /// True only if no value `among` those types can satisfy it. It looks `depth` levels into choices
  /// and properties.
  bool is_impossible(int depth, Types among = kAnyType) const;

 private:
  bool admits_container(const Json& value) const;
  /// With open choices.
  bool admits_wholly(const Json& value) const;

  Budget* budget_;
  std::vector<const Schema*> parts_;
  std::vector<const Choice*> decided_;
};

}  // namespace suri::grammar
