#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace suri::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view verb, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

[[noreturn]] void fail_overflow() { fail("an integer does not fit in 64 bits"); }

int64_t add(int64_t left, int64_t right) {
  int64_t result = 0;
  if (__builtin_add_overflow(left, right, &result)) fail_overflow();
  return result;
}

int64_t subtract(int64_t left, int64_t right) {
  int64_t result = 0;
  if (__builtin_sub_overflow(left, right, &result)) fail_overflow();
  return result;
}

int64_t multiply(int64_t left, int64_t right) {
  int64_t result = 0;
  if (__builtin_mul_overflow(left, right, &result)) fail_overflow();
  return result;
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

int64_t integer_arithmetic(Operator op, int64_t left, int64_t right) {
  if (op == Operator::kAdd) return add(left, right);
  if (op == Operator::kSubtract) return subtract(left, right);
  if (op == Operator::kMultiply) return multiply(left, right);
  if (op == Operator::kPower) return power(left, right);
  if (right == 0) fail("division by zero");
  if (right == -1) return op == Operator::kModulo ? 0 : subtract(0, left);
  const bool floor_is_lower = left % right != 0 && (left < 0) != (right < 0);
  if (op == Operator::kModulo) return left % right + (floor_is_lower ? right : 0);
  return left / right - (floor_is_lower ? 1 : 0);
}

double real_arithmetic(Operator op, double left, double right) {
  if (op == Operator::kAdd) return left + right;
  if (op == Operator::kSubtract) return left - right;
  if (op == Operator::kMultiply) return left * right;
  if (op == Operator::kPower) {
    const double result = std::pow(left, right);
    if (!std::isfinite(result)) fail("{} ** {} has no finite value", left, right);
    return result;
  }
  if (right == 0) fail("division by zero");
  if (op == Operator::kDivide) return left / right;
  spend(16);  // fmod is slow when the exponents are far apart.
  const double remainder = std::fmod(left, right);
  const bool floor_is_lower = remainder != 0 && (remainder < 0) != (right < 0);
  if (op == Operator::kModulo) {
    return std::copysign(remainder + (floor_is_lower ? right : 0), right);
  }
  const double quotient = std::round((left - remainder) / right) - (floor_is_lower ? 1 : 0);
  return std::copysign(quotient, left / right);
}

bool is_list_or_tuple(const Value& value) {
  return value.is_list(ListType::kList) || value.is_list(ListType::kTuple);
}

bool are_like_sequences(const Value& left, const Value& right) {
  return is_list_or_tuple(left) && right.is_list(left.as_list().type);
}

Value add_sequences(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) {
    if (!left.is_markup() && !right.is_markup()) return left.concatenate(right);
    return escape_html(left).concatenate(escape_html(right)).with_markup(true);
  }
  if (!are_like_sequences(left, right)) fail_operands("add", left, right);
  Items items = items_of(left);
  for (const Value& item : right.as_list().items) push(items, item);
  return Value::list(std::move(items), left.as_list().type);
}

Value repeat(const Value& sequence, const Value& times) {
  if (sequence.is_string()) {
    Text out;
    out.append_repeated(sequence, times.as_integer());
    return Value::string(std::move(out)).with_markup(sequence.is_markup());
  }
  if (!is_list_or_tuple(sequence)) fail_operands("multiply", sequence, times);
  Items items;
  for (int64_t left = times.as_integer(); left > 0 && sequence.truthy(); --left) {
    for (const Value& item : sequence.as_list().items) push(items, item);
  }
  return Value::list(std::move(items), sequence.as_list().type);
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer() && op != Operator::kDivide &&
      (op != Operator::kPower || right.as_integer() >= 0)) {
    return Value::integer(integer_arithmetic(op, left.as_integer(), right.as_integer()));
  }
  if (left.is_number() && right.is_number()) {
    return Value::real(real_arithmetic(op, left.as_real(), right.as_real()));
  }
  if (op == Operator::kAdd) return add_sequences(left, right);
  if (op == Operator::kMultiply) {
    return left.is_integer() ? repeat(right, left) : repeat(left, right);
  }
  if (op == Operator::kModulo && left.is_string()) return format_percent(left, right);
  fail_operands("do arithmetic on", left, right);
}

bool equal_dicts(const Dict& left, const Dict& right) {
  if (left.entries().size() != right.entries().size()) return false;
  for (const Entry& entry : left.entries()) {
    const Value* other = right.find(entry.key);
    if (other == nullptr || !equal(entry.value, *other)) return false;
  }
  return true;
}

size_t common_prefix(const Items& left, const Items& right) {
  size_t count = 0;
  while (count < left.size() && count < right.size() && equal(left[count], right[count])) ++count;
  return count;
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  spend();
  if (left.is_integer() && right.is_integer()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.kind() != right.kind()) return false;
  if (left.is_string()) {
    const std::string_view a = left.view();
    const std::string_view b = right.view();
    if (a.size() == b.size()) spend(a.size() / 64);
    return a == b;
  }
  if (left.is_undefined() || left.is_same(right)) return true;
  if (left.is_dict()) return equal_dicts(left.as_dict(), right.as_dict());
  if (!left.is_list() || left.is_list(ListType::kGenerator)) return false;
  const List& a = left.as_list();
  const List& b = right.as_list();
  return a.type == b.type && a.items.size() == b.items.size() &&
         common_prefix(a.items, b.items) == a.items.size();
}

bool less(const Value& left, const Value& right) {
  spend();
  if (left.is_integer() && right.is_integer()) return left.as_integer() < right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
  if (left.is_string() && right.is_string()) {
    spend_bytes(std::min(left.view().size(), right.view().size()));
    return left.view() < right.view();
  }
  if (!are_like_sequences(left, right)) fail_operands("compare", left, right);
  const Items& a = left.as_list().items;
  const Items& b = right.as_list().items;
  const size_t same = common_prefix(a, b);
  return same < b.size() && (same == a.size() || less(a[same], b[same]));
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return find_first(container.view(), item.view()) != kNotFound;
  if (container.is_dict()) {
    if (!is_hashable(item)) fail("a {} cannot be a key", item.type_name());
    return container.as_dict().find(item) != nullptr;
  }
  const Value list = iterate(container);
  for (const Value& other : list.as_list().items) {
    if (equal(other, item)) return true;
  }
  return false;
}

bool is_hashable(const Value& value) {
  if (!value.is_list(ListType::kTuple)) return !value.is_dict() && !value.is_list(ListType::kList);
  const Items& items = value.as_list().items;
  spend(items.size());
  return std::all_of(items.begin(), items.end(), is_hashable);
}

Value apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::kEqual:
      return Value::boolean(equal(left, right));
    case Operator::kNotEqual:
      return Value::boolean(!equal(left, right));
    case Operator::kLess:
      return Value::boolean(less(left, right));
    case Operator::kLessEqual:
      return Value::boolean(less(left, right) || equal(left, right));
    case Operator::kGreater:
      return apply(Operator::kLess, right, left);
    case Operator::kGreaterEqual:
      return apply(Operator::kLessEqual, right, left);
    case Operator::kIn:
      return Value::boolean(contains(right, left));
    case Operator::kNotIn:
      return Value::boolean(!contains(right, left));
    case Operator::kConcatenate:
      return to_string(left).concatenate(to_string(right));
    default:
      return arithmetic(op, left, right);
  }
}

Value negate(const Value& number) {
  if (number.is_integer()) return Value::integer(subtract(0, number.as_integer()));
  return Value::real(-number.as_real());
}

int64_t to_integer(double number) {
  if (std::isnan(number) || number < -0x1p63 || number >= 0x1p63) fail_overflow();
  return static_cast<int64_t>(number);
}

size_t length(const Value& value) {
  if (value.is_undefined()) return 0;
  if (value.is_string()) return string_length(value);
  if (value.is_dict()) return value.as_dict().entries().size();
  if (!value.is_list() || value.is_list(ListType::kGenerator)) value.fail_expected("a sequence");
  return value.as_list().items.size();
}

bool is_iterable(const Value& value) {
  return value.is_list() || value.is_dict() || value.is_string() || value.is_undefined();
}

Value iterate(const Value& value) {
  if (value.is_list() && !value.is_list(ListType::kGenerator)) return value;
  return Value::list(items_of(value));
}

Items items_of(const Value& value) {
  if (!is_iterable(value)) value.fail_expected("something to iterate over");
  if (value.is_string()) return characters(value);
  Items items;
  if (value.is_dict()) {
    for (const Entry& entry : value.as_dict().entries()) push(items, entry.key);
  } else if (value.is_list()) {
    List& list = value.as_list();
    spend((list.items.size() - list.consumed) / 2);
    items.assign(list.items.begin() + static_cast<ptrdiff_t>(list.consumed), list.items.end());
    if (list.type == ListType::kGenerator) list.consumed = list.items.size();
  }
  return items;
}

Value get_attribute(const Value& value, const Value& name) {
  value.require_defined();
  if (value.is_object()) return value.as_object().attribute(value, name);
  if (std::optional<Value> method = find_method(value, name)) return *std::move(method);
  const Value* item = value.is_dict() ? value.as_dict().find(name) : nullptr;
  return item != nullptr ? *item : Value::undefined(name);
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (value.is_dict()) {
    if (const Value* item = value.as_dict().find(key)) return *item;
  } else if (key.is_integer() && (value.is_string() || value.is_indexable_list())) {
    const auto size = static_cast<int64_t>(length(value));
    const int64_t index = key.as_integer() + (key.as_integer() < 0 ? size : 0);
    if (index < 0 || index >= size) return {};
    return value.is_string() ? code_point_range(value, index, index + 1)
                             : value.as_list().items[index];
  }
  return key.is_string() ? get_attribute(value, key) : Value();
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_string() && !value.is_indexable_list()) value.fail_expected("a list or a string");
  const auto size = static_cast<int64_t>(length(value));
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  if (stride == 0) fail("a slice's step is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is_none()) return fallback;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = resolve(start, stride > 0 ? lowest : highest);
  const int64_t last = resolve(stop, stride > 0 ? highest : lowest);
  if (value.is_string() && stride == 1) return code_point_range(value, first, last);

  const Value source = iterate(value);
  Items items;
  for (int64_t i = first; stride > 0 ? i < last : i > last; i += stride) {
    push(items, source.as_list().items[i]);
  }
  if (value.is_string()) return join(Value::string(""), items);
  return Value::list(std::move(items), value.as_list().type);
}

}  // namespace suri::jinja
