#pragma once

#include <string_view>
#include <vector>

#include "sampling/grammar/automaton.h"

namespace suri::grammar {

struct Regex {
  enum class Kind { sequence, either, character, repeat, start, end, ahead, not_ahead };

  Kind kind = Kind::sequence;
  /// `repeat` and the look-aheads have one.
  std::vector<Regex> parts;
  CharacterSet characters;
  Count count;
};

/// Reads an ECMA-262 regular expression. Throws `Error` for one that is malformed, or that has
/// back-references, look-behind, word boundaries, flags or Unicode properties.
Regex parse_regex(std::string_view pattern);

}  // namespace suri::grammar
