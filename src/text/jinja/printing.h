#pragma once

// Values as Python's `str`, `repr` and `json.dumps` write them.

#include <optional>

#include "text/jinja/value.h"

namespace suri::jinja {

void append_string(Text& out, const Value& value);
Value to_string(const Value& value);
Value to_repr(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  /// The text of one level. Without it, everything is on one line.
  std::optional<Value> indent;
  Value item_separator;
  Value key_separator;
};

Value to_json(const Value& value, const JsonStyle& style);

}  // namespace suri::jinja
