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

/// Throws `Error` if `step` is not positive, or has too many digits.
Automaton multiples_of(Budget& budget, std::string_view step);

}  // namespace suri::grammar
