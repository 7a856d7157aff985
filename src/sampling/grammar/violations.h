#pragma once

#include <vector>

#include "sampling/grammar/conjunction.h"
#include "sampling/grammar/derived_schemas.h"

namespace suri::grammar {

/// An array is searched this far for the item that `contains` wants, or that breaks `items`.
constexpr size_t kSearchedItems = 8;

/// Ways to fail a schema, each by breaking one of its keywords. Whatever satisfies one of these
/// fails that schema. Not every way is here: `format` and `uniqueItems` are never broken.
struct Violations {
  std::vector<const Schema*> usual;
  /// These add a property that the value's own schema does not offer.
  std::vector<const Schema*> last_resorts;
};

/// The ways for a value of `context` to meet the exclusion.
Violations find_violations(const Conjunction& context, const Exclusion& exclusion,
                           DerivedSchemas& derived);

}  // namespace suri::grammar
