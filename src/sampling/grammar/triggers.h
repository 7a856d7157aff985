#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sampling/grammar/token_index.h"

namespace suri::grammar {

/// Watches a reply's text for the first of some strings to be completed. All that matters of the
/// text so far is what is `pending`: its longest end that begins a trigger.
class Triggers {
 public:
  /// Throws `Error` for an empty string, and past the limits.
  Triggers(std::vector<std::string> strings, const TokenIndex& tokens);

  /// If `text`, coming next, completes a trigger: the part of it after that.
  std::optional<std::string_view> rest_after(std::string_view pending, std::string_view text) const;
  /// `text` completes no trigger.
  std::string pending_after(std::string_view pending, std::string_view text) const;
  /// Every token whose text would complete a trigger now, perhaps more than once.
  std::vector<Token> completing_tokens(std::string_view pending) const;

 private:
  std::vector<std::string> strings_;
  const TokenIndex& tokens_;
  std::vector<Token> holding_one_;
};

}  // namespace suri::grammar
