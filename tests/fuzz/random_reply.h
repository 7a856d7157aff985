#pragma once

#include <cstdlib>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "sampling/grammar/constraint.h"

/// Follows the request's grammar at random for a while. Nothing if it did not reach an end.
inline std::optional<std::string> random_reply(const suri::Request& request, unsigned seed) {
  using suri::grammar::TokenText;
  static const std::string kBytes = [] {
    std::string bytes;
    for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
    return bytes;
  }();
  static const suri::grammar::TokenIndex kTokens([] {
    std::vector<TokenText> texts{{"</s>", TokenText::Kind::end}, {"<c>", TokenText::Kind::control}};
    for (const char* text : {"ab", "a\"", "\"}", "\",", "é", "12", "\"]"}) texts.push_back({text});
    for (const char& byte : kBytes) texts.push_back({{&byte, 1}});
    return texts;
  }());

  suri::grammar::Constraint constraint(request, kTokens, 1 << 16);
  std::minstd_rand random(seed);
  std::string text;
  while (!constraint.finished()) {
    if (text.size() > 48) return std::nullopt;
    std::vector<float> logits(kTokens.size());
    constraint.apply(logits);
    std::vector<suri::Token> allowed;
    for (suri::Token token = 0; token < kTokens.size(); ++token) {
      if (logits[token] == 0) allowed.push_back(token);
    }
    if (allowed.empty()) std::abort();
    // Half of the time one of the first few, which end strings and replies.
    const size_t among = random() % 2 == 0 ? allowed.size() : std::min<size_t>(allowed.size(), 6);
    const suri::Token token = allowed[random() % among];
    if (token == 0) break;
    text += kTokens[token].text;
    constraint.accept(token);
  }
  return text;
}
