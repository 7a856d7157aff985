#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sampling/grammar/automaton.h"
#include "sampling/grammar/json.h"
#include "sampling/grammar/numerals.h"

namespace suri::grammar {

/// A set of JSON types. A number is an integer or a fraction.
using Types = unsigned;
constexpr Types kNull = 1;
constexpr Types kBoolean = 2;
constexpr Types kInteger = 4;
constexpr Types kFraction = 8;
constexpr Types kString = 16;
constexpr Types kArray = 32;
constexpr Types kObject = 64;
constexpr Types kNumber = kInteger | kFraction;
constexpr Types kAnyType = 127;

struct Schema;

/// An `anyOf` or a `oneOf`.
struct Choice {
  const Schema* owner;
  bool exclusive;
  std::vector<const Schema*> branches;
};

/// The keyword that a refusal names.
struct Origin {
  const Schema* owner;
  std::string_view keyword;
};

/// The value must not satisfy `schema`.
struct Exclusion {
  Origin origin;
  const Schema* schema;
  /// It only keeps a value out of another branch of a `oneOf`, so odd ways to do that are left out.
  bool is_rival = false;
};

/// An `if`, or one property's dependency. Either outcome may be null.
struct Condition {
  Origin origin;
  const Schema* test;
  const Schema* then;
  const Schema* otherwise = nullptr;
};

/// The keywords of one schema object, checked.
struct Schema {
  /// The values of an `enum` or a `const`.
  struct Values {
    std::vector<const Json*> in_order;
    std::set<std::string> identities;
  };
  struct PatternProperty {
    Automaton names;
    const Schema* value;
  };

  /// A JSON pointer from "#".
  std::string path;
  /// From `allOf` and `$ref`.
  std::vector<const Schema*> all_of;
  /// False if there is nothing but `all_of`.
  bool constrains = false;
  /// Made by `DerivedSchemas`, and not read from the document.
  bool is_derived = false;
  std::vector<Choice> choices;
  std::vector<Exclusion> exclusions;
  std::vector<Condition> conditions;
  Types types = kAnyType;
  /// The types that the other keywords are about.
  Types mentioned = 0;
  std::vector<Values> value_lists;

  std::vector<Bound> bounds;
  /// The `multipleOf`, or empty.
  std::string_view step;
  /// What those two allow.
  std::vector<Automaton> number_sets;
  /// The length of the longest bound.
  size_t digits = 0;

  Count length;
  std::optional<Automaton> pattern;
  std::optional<Automaton> format;

  Count item_count;
  std::vector<const Schema*> prefix_items;
  const Schema* items = nullptr;
  const Schema* contains = nullptr;
  bool unique_items = false;

  Count property_count;
  /// There is a `properties` or a `patternProperties`.
  bool lists_properties = false;
  std::vector<std::string> property_order;
  std::map<std::string, const Schema*> properties;
  std::vector<PatternProperty> pattern_properties;
  const Schema* additional_properties = nullptr;
  const Schema* property_names = nullptr;
  std::vector<std::string> required;
  /// Requires OpenAPI's `discriminator` property. Values are written with it, but validators
  /// ignore it, so its absence never makes a value fail this schema.
  const Schema* tag = nullptr;
  /// There is an unlisted property, and every unlisted one is like this. Only in derived schemas.
  std::optional<PatternProperty> needed_extra;
};

/// The schemas that `document` uses, its own first. They point into it. Throws `Error`, naming
/// the keyword and its path, for one that is malformed or not supported.
std::deque<Schema> read_schemas(const Json& document, Budget& budget);

[[noreturn]] void refuse(const Schema& schema, std::string_view keyword, std::string_view reason);

}  // namespace suri::grammar
