#pragma once

// The sets of characters that a pattern needs Unicode's tables for.

#include <string_view>

#include "sampling/grammar/budget.h"
#include "sampling/grammar/characters.h"

namespace suri::grammar {

/// What `\p{name}` matches: a general category, a script or a binary property. Throws `Error` for
/// any other name.
CharacterSet with_property(Budget& budget, std::string_view name);

/// `set` and the other cases of its letters. As in ECMA-262, an ASCII letter has only ASCII cases.
CharacterSet in_either_case(Budget& budget, const CharacterSet& set);

}  // namespace suri::grammar
