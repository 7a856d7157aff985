#include "sampling/grammar/triggers.h"

#include <algorithm>

#include "base/error.h"

namespace suri::grammar {
namespace {

constexpr size_t kMaxTriggers = 16;
constexpr size_t kMaxTriggerBytes = 256;

}  // namespace

Triggers::Triggers(std::vector<std::string> strings, const TokenIndex& tokens)
    : strings_(std::move(strings)), tokens_(tokens) {
  if (strings_.size() > kMaxTriggers) fail("there are more than {} grammar triggers", kMaxTriggers);
  for (const std::string& trigger : strings_) {
    if (trigger.empty() || trigger.size() > kMaxTriggerBytes) {
      fail("a grammar trigger should have from 1 to {} bytes", kMaxTriggerBytes);
    }
  }
  if (strings_.empty()) return;
  for (Token token = 0; token < tokens.size(); ++token) {
    const auto is_held = [&](const std::string& trigger) {
      return tokens[token].text.find(trigger) != std::string_view::npos;
    };
    if (std::any_of(strings_.begin(), strings_.end(), is_held)) holding_one_.push_back(token);
  }
}

std::optional<std::string_view> Triggers::rest_after(std::string_view pending,
                                                     std::string_view text) const {
  const std::string joined = std::string(pending).append(text);
  size_t end = std::string::npos;
  for (const std::string& trigger : strings_) {
    const size_t start = joined.find(trigger);
    if (start != std::string::npos) end = std::min(end, start + trigger.size());
  }
  if (end == std::string::npos) return std::nullopt;
  return text.substr(end - pending.size());
}

std::string Triggers::pending_after(std::string_view pending, std::string_view text) const {
  const std::string joined = std::string(pending).append(text);
  std::string_view end = joined;
  const auto begins = [&](const std::string& trigger) { return trigger.starts_with(end); };
  while (std::none_of(strings_.begin(), strings_.end(), begins)) end.remove_prefix(1);
  return std::string(end);
}

std::vector<Token> Triggers::completing_tokens(std::string_view pending) const {
  std::vector<Token> found = holding_one_;
  for (const std::string_view trigger : strings_) {
    for (size_t seen = 1; seen < trigger.size(); ++seen) {
      if (!pending.ends_with(trigger.substr(0, seen))) continue;
      const std::span<const Token> more = tokens_.starting_with(trigger.substr(seen));
      found.insert(found.end(), more.begin(), more.end());
    }
  }
  return found;
}

}  // namespace suri::grammar
