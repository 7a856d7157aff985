#pragma once

// A grammar can say "or", but not "not" or "if". So those keywords are turned into cases: simpler
// conjunctions, any of whose values satisfies the keyword.

#include <optional>
#include <vector>

#include "sampling/grammar/conjunction.h"
#include "sampling/grammar/derived_schemas.h"

namespace suri::grammar {

struct Cases {
  enum class Kind {
    branches,  // of an `anyOf` or a `oneOf`
    exact,     // of a `not`, a condition or `contains`; none may be dropped
    rival,     // ways to stay out of another branch of a `oneOf`; some may be dropped
  };

  Kind kind;
  Origin origin;
  std::vector<Conjunction> usual;
  /// For when none of the usual cases has a value.
  std::vector<Conjunction> last_resorts;
};

/// The cases of one keyword that is not yet decided. Nothing if there is no such keyword, or if the
/// schema lists its values, each of which can simply be tested.
std::optional<Cases> split(const Conjunction& schema, DerivedSchemas& derived);

}  // namespace suri::grammar
