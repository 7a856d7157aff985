#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <tuple>

#include "sampling/grammar/schema_reader.h"

namespace suri::grammar {

/// The small schemas that translation makes for itself, such as "an object without this property".
/// Each is made once, so that a recursive schema comes back to conjunctions that it has met.
class DerivedSchemas {
 public:
  explicit DerivedSchemas(Budget& budget) : budget_(budget) {}

  /// Says which schema is meant: what it is made from, its purpose, and any detail.
  using Name = std::tuple<const void*, std::string_view, std::string>;

  /// A schema for values of `types`, which `fill` completes if it is new.
  const Schema* make(const Origin& origin, const Name& name, Types types,
                     const std::function<void(Schema&)>& fill = {});

  /// The values that do not satisfy the exclusion's schema.
  const Schema* negation(const Exclusion& exclusion);
  /// The arrays whose item at `index` is there, and satisfies `item`.
  const Schema* with_item(const Origin& origin, size_t index, const Schema* item);
  /// The objects whose property `name` satisfies `value`, which may be null.
  const Schema* with_property(const Origin& origin, const std::string& name, const Schema* value,
                              bool is_required);
  const Schema* without_property(const Origin& origin, const std::string& name);
  /// Only `value`, which must outlive this.
  const Schema* constant(const Origin& origin, const Json& value);
  /// The same for an array or an object, said with the keywords for its members.
  const Schema* spelled_out(const Origin& origin, const Json& value);

 private:
  Budget& budget_;
  std::deque<Schema> schemas_;
  std::map<Name, const Schema*> by_name_;
};

}  // namespace suri::grammar
