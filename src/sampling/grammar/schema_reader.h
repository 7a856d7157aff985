#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sampling/grammar/automaton.h"
#include "sampling/grammar/json.h"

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
  std::vector<Choice> choices;
  Types types = kAnyType;
  /// The types that the other keywords are about.
  Types mentioned = 0;
  std::vector<Values> value_lists;

  std::vector<Automaton> number_sets;
  /// The length of the longest bound.
  size_t digits = 0;

  Count length;
  std::optional<Automaton> pattern;
  std::optional<Automaton> format;

  Count item_count;
  std::vector<const Schema*> prefix_items;
  const Schema* items = nullptr;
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
};

/// The schemas that `document` uses, its own first. They point into it. Throws `Error`, naming
/// the keyword and its path, for one that is malformed or not supported.
std::deque<Schema> read_schemas(const Json& document, Budget& budget);

[[noreturn]] void refuse(const Schema& schema, std::string_view keyword, std::string_view reason);

}  // namespace suri::grammar
