#pragma once

// Sets of numbers, as automata over plain decimals: a sign, digits and a point, but no exponent.

#include <string>
#include <string_view>

#include "sampling/grammar/automaton.h"

namespace suri::grammar {

/// The shortest plain decimal that reads back as `value`, which is finite.
std::string plain_decimal(double value);

/// JSON's way of writing them, without "-0".
Automaton numerals(Budget& budget, size_t whole_digits, size_t fraction_digits);

/// Numbers on one side of `bound`: above it if `side` is 1, and below it if `side` is -1.
Automaton beyond(Budget& budget, std::string_view bound, int side, bool or_equal);

/// A `minimum`, a `maximum` or one of their exclusive forms.
struct Bound {
  double number;
  std::string_view decimal;
  /// As for `beyond`.
  int side;
  bool exclusive;
};

Automaton within(Budget& budget, const Bound& bound);

/// Integers, and fractions so short that no two of them are read as the same double.
Automaton short_numerals(Budget& budget);

/// Short numerals that equal none of these plain decimals.
Automaton numerals_other_than(Budget& budget, const std::vector<std::string>& decimals);

/// Throws `Error` if `step` is not positive, or has too many digits.
Automaton multiples_of(Budget& budget, std::string_view step);

}  // namespace suri::grammar
