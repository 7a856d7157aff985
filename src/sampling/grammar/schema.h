#pragma once

#include <string>
#include <string_view>

#include "sampling/grammar/budget.h"

namespace suri {

/// GBNF rules that define `rule_name` as the JSON values that satisfy the schema, with no white
/// space around them. Every other rule's name starts with `rule_name` and "--", so that several
/// results can be concatenated. Throws `Error`, naming the keyword and its path, if the schema is
/// malformed or cannot be enforced.
std::string schema_rules(std::string_view schema_json, std::string_view rule_name,
                         grammar::Budget& budget);
/// The same, for a request's only schema.
inline std::string schema_rules(std::string_view schema_json, std::string_view rule_name) {
  grammar::Budget budget;
  return schema_rules(schema_json, rule_name, budget);
}

/// A GBNF literal, with its quotes, that matches exactly `text`, which is UTF-8.
std::string gbnf_literal(std::string_view text);

}  // namespace suri
