#pragma once

#include "text/jinja/value.h"

namespace suri::jinja {

/// `pattern % operand`.
Value format_percent(const Value& pattern, const Value& operand);

/// `pattern.format(*positional, **named)`.
Value format_braces(const Value& pattern, const Items& positional, const Dict& named);

}  // namespace suri::jinja
