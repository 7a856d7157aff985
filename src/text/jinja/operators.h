#pragma once

// Comparison, arithmetic, iteration and subscripts, with Python's meanings.

#include <cstdint>

#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

namespace suri::jinja {

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
bool is_hashable(const Value& value);

Value apply(Operator op, const Value& left, const Value& right);
Value negate(const Value& number);
/// Rounds towards zero.
int64_t to_integer(double number);

size_t length(const Value& value);
bool is_iterable(const Value& value);
/// A list of what a loop over `value` sees. It uses a generator up.
Value iterate(const Value& value);
/// A copy of those items.
Items items_of(const Value& value);

/// `value.name`: a method first, then an item.
Value get_attribute(const Value& value, const Value& name);
/// `value[key]`: an item first, then a method.
Value get_item(const Value& value, const Value& key);
/// A bound that is left out is none.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace suri::jinja
