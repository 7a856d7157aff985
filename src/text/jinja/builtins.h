#pragma once

// The filters, tests, methods and global functions that templates can call.

#include <optional>
#include <span>
#include <string_view>

#include "text/jinja/arguments.h"
#include "text/jinja/value.h"

namespace suri::jinja {

/// A filter or a method.
struct Builtin {
  std::string_view name;
  Value (*function)(const Value& self, Arguments& arguments);
};

/// Null when there is none of that name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

/// `builtin` as a callable value.
Value bind(const Builtin& builtin, const Value& self);

std::span<const Builtin> sequence_filters();
bool has_filter(std::string_view name);
Value apply_filter(std::string_view name, const Value& value, Arguments& arguments);

bool apply_test(std::string_view name, const Value& value, Arguments& arguments);

std::optional<Value> find_method(const Value& self, const Value& name);
/// A dict's (key, value) tuples.
Items pairs_of(const Value& dict);

using Positions = std::vector<uint32_t, Metered<uint32_t>>;

/// The positions of `keys` in a stable sort.
Positions sorted_order(const Items& keys, bool reverse);

}  // namespace suri::jinja
