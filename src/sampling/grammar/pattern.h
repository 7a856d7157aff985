#pragma once

#include <optional>
#include <string_view>

#include "sampling/grammar/automaton.h"

namespace suri::grammar {

/// The strings in which the regular expression, which is UTF-8, finds a match.
Automaton matching(Budget& budget, std::string_view pattern);

/// Strings that have a JSON Schema `format`, in its usual spellings. Nothing for a name that the
/// standard does not define; throws `Error` for one that cannot be enforced.
std::optional<Automaton> with_format(Budget& budget, std::string_view name);

}  // namespace suri::grammar
