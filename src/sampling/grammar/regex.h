#pragma once

#include <string_view>
#include <vector>

#include "sampling/grammar/automaton.h"

namespace suri::grammar {

struct Regex {
  enum class Kind {
    sequence,
    either,
    character,
    repeat,
    start,
    end,
    boundary,
    not_boundary,
    ahead,
    not_ahead
  };

  Kind kind = Kind::sequence;
  /// `repeat` and the look-aheads have one.
  std::vector<Regex> parts;
  CharacterSet characters;
  Count count;
};

/// What `\w` matches, and so what `\b` tells from other characters.
CharacterSet word_characters();

/// Reads an ECMA-262 regular expression, which may also set the flags `i` and `s` as Python does.
/// Throws `Error` for one that is malformed, or that has back-references, look-behind or other
/// flags.
Regex parse_regex(Budget& budget, std::string_view pattern);

}  // namespace suri::grammar
