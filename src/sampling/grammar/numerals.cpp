#include "sampling/grammar/numerals.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "sampling/grammar/pattern.h"

namespace suri::grammar {
namespace {

constexpr uint32_t kMaxStep = 1000;
/// A double tells apart all decimals with this many digits.
constexpr uint32_t kExactDigits = 15;

struct Decimal {
  explicit Decimal(std::string_view text) : negative(text.starts_with('-')) {
    text.remove_prefix(negative);
    whole = text.substr(0, text.find('.'));
    fraction = text.substr(std::min(whole.size() + 1, text.size()));
  }

  bool negative;
  std::string_view whole;
  /// Does not end with a zero.
  std::string_view fraction;
};

enum Order : uint32_t { less, equal, greater };

Order compare(char a, char b) { return a < b ? less : a == b ? equal : greater; }

}  // namespace

std::string plain_decimal(double value) {
  char text[400];
  return {text, std::to_chars(text, std::end(text), value + 0.0, std::chars_format::fixed).ptr};
}

Automaton numerals(Budget& budget, size_t whole_digits, size_t fraction_digits) {
  return matching(budget,
                  format(R"(^(?!-[0.]*$)-?(0|[1-9]\d{{0,{}}}){}$)", whole_digits - 1,
                         fraction_digits > 0 ? format(R"((\.\d{{1,{}}})?)", fraction_digits) : ""));
}

Automaton beyond(Budget& budget, std::string_view bound, int side, bool or_equal) {
  const Decimal limit(bound);
  // A key is a phase, the digits read in it, and how they compare with the bound's magnitude.
  enum Phase : uint32_t { sign, whole, fraction, decided };
  const auto settled = [](Order order) { return StateKey{decided, 0, order}; };
  return explore(budget, {sign, 0, equal}, [&](const StateKey& key, const AddEdge& add_edge) {
    const uint32_t phase = key[0];
    const uint32_t digits = key[1];
    const auto order = static_cast<Order>(key[2]);
    const Order whole_order = digits < limit.whole.size() ? less : order;
    const auto after_digit = [&](char digit) -> StateKey {
      if (phase == decided) return key;
      if (phase == sign && limit.negative) return settled(less);
      if (phase == fraction) {
        const bool inside = digits < limit.fraction.size();
        const Order next = compare(digit, inside ? limit.fraction[digits] : '0');
        return next == equal ? StateKey{fraction, digits + inside, equal} : settled(next);
      }
      if (digits == limit.whole.size()) return settled(greater);
      return {whole, digits + 1, order == equal ? compare(digit, limit.whole[digits]) : order};
    };
    for (char digit = '0'; digit <= '9'; ++digit) {
      add_edge(CharacterSet::of(digit), after_digit(digit));
    }
    if (phase == sign) {
      add_edge(CharacterSet::of('-'), limit.negative ? StateKey{whole, 0, equal} : settled(less));
      return false;
    }
    Order outcome = phase == whole ? whole_order : order;
    add_edge(CharacterSet::of('.'),
             outcome == equal ? StateKey{fraction, 0, equal} : settled(outcome));
    if (outcome == equal && (phase == whole ? 0 : digits) < limit.fraction.size()) outcome = less;
    return outcome == equal ? or_equal : (outcome == greater) == ((side > 0) != limit.negative);
  });
}

Automaton within(Budget& budget, const Bound& bound) {
  // A decimal just inside an exclusive bound could round to it when it is read as a double.
  const double inner = std::nextafter(bound.number, bound.side * HUGE_VAL);
  return bound.exclusive && std::isnormal(inner)
             ? beyond(budget, plain_decimal(inner), bound.side, true)
             : beyond(budget, bound.decimal, bound.side, !bound.exclusive);
}

Automaton short_numerals(Budget& budget) {
  // A key is the digits read, and whether the point has been passed.
  return explore(budget, {0, 0}, [&](const StateKey& key, const AddEdge& add_edge) {
    const uint32_t digits = key[0];
    const uint32_t past_point = key[1];
    if (digits == 0) add_edge(CharacterSet::of('-'), key);
    if (past_point == 0) add_edge(CharacterSet::of('.'), {digits, 1});
    if (past_point == 0 || digits < kExactDigits) {
      add_edge({Range{'0', '9'}}, {std::min(digits + 1, kExactDigits), past_point});
    }
    return true;
  });
}

Automaton numerals_other_than(Budget& budget, const std::vector<std::string>& decimals) {
  std::vector<std::u32string> spellings;
  for (const std::string& decimal : decimals) {
    budget.spend(32 * kExactDigits + decimal.size());
    std::u32string spelling = decimal == "-0" ? U"0" : decode_utf8(decimal).value();
    spellings.push_back(spelling);
    if (decimal.find('.') == std::string::npos) spelling += '.';
    // A sign and a point are not digits.
    while (spelling.size() < kExactDigits + 2) spellings.push_back(spelling += '0');
  }
  return intersect(budget, short_numerals(budget),
                   complement(budget, one_of(budget, std::move(spellings))));
}

Automaton multiples_of(Budget& budget, std::string_view step) {
  const Decimal decimal(step);
  if (decimal.negative || step == "0") fail("it should be positive");
  // Shifted by the step's decimal places, both numbers are whole.
  const auto places = static_cast<uint32_t>(decimal.fraction.size());
  uint32_t modulus = 0;
  for (const char digit : step) {
    if (digit != '.') modulus = modulus * 10 + (digit - '0');
    if (modulus > kMaxStep) fail("without its point it should be at most {}", kMaxStep);
  }
  // A key is whether the point has been passed, the places read since, whether the remainder is
  // zero, and the remainder of ten times as much. Round steps then need few states.
  return explore(budget, {0, 0, 1, 0}, [&](const StateKey& key, const AddEdge& add_edge) {
    const uint32_t past_point = key[0];
    const uint32_t read = key[1];
    if (past_point == 0) {
      add_edge(CharacterSet::of('-'), key);
      add_edge(CharacterSet::of('.'), {1, 0, key[2], key[3]});
    }
    if (past_point == 1 && read == places) {
      add_edge(CharacterSet::of('0'), key);
    } else {
      for (uint32_t digit = 0; digit < 10; ++digit) {
        const uint32_t remainder = (key[3] + digit) % modulus;
        add_edge(CharacterSet::of('0' + digit),
                 {past_point, read + past_point, remainder == 0, remainder * 10 % modulus});
      }
    }
    if (read == places) return key[2] == 1;
    uint32_t padded = key[3];
    for (uint32_t place = read + 1; place < places; ++place) padded = padded * 10 % modulus;
    return padded == 0;
  });
}

}  // namespace suri::grammar
