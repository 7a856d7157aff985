#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sampling/grammar/grammar.h"
#include "sampling/grammar/token_index.h"

namespace suri::grammar {

constexpr size_t kMaxGbnfBytes = 4 << 20;

/// Reads a grammar whose top rule is `root`. Throws `Error` with the line and the cause.
Grammar parse_gbnf(std::string_view text, const TokenIndex& tokens);

/// The names of the rules that no text matches, in rules that need no `root` and name no token.
std::vector<std::string> endless_rules(std::string_view text);

}  // namespace suri::grammar
