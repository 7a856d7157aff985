// grammar_probe [VOCABULARY]: answers one JSON request a line.
//
// A request has "schema" (JSON text) or "grammar", "walks" (how many random replies to try),
// "favoured" (the bytes that they lean to) and "texts" (to feed, longest token first). The answer
// has "error", or else "walks", "accepted" and timings. VOCABULARY is a JSON list of tokens, each a
// list of bytes; the default is single bytes.

#include <algorithm>
#include <ctime>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "base/error.h"
#include "sampling/grammar/constraint.h"

namespace {

using nlohmann::json;
using namespace suri;
using namespace suri::grammar;

/// Processor time, which other programs disturb less than they do the clock.
class CpuWatch {
 public:
  double lap() {
    const std::clock_t start = std::exchange(last_, std::clock());
    return static_cast<double>(last_ - start) / CLOCKS_PER_SEC;
  }

 private:
  std::clock_t last_ = std::clock();
};

struct Timings {
  double setup = 0;
  std::vector<double> masks;
};

/// Nothing if it goes on for too long.
std::optional<std::string> walk(Constraint constraint, const TokenIndex& tokens,
                                std::string_view favoured, std::mt19937& random) {
  std::string text;
  std::vector<float> logits(tokens.size());
  while (!constraint.finished()) {
    if (text.size() > 1000) return std::nullopt;
    std::fill(logits.begin(), logits.end(), 0);
    constraint.apply(logits);
    Token token = 0;
    do {
      const char& liked = favoured[random() % favoured.size()];
      token = random() % 4 == 0 ? *tokens.find({&liked, 1}) : random() % tokens.size();
    } while (logits[token] != 0);
    if (tokens[token].kind == TokenText::Kind::end) break;
    text += tokens[token].text;
    constraint.accept(token);
  }
  return text;
}

bool accepts(Constraint constraint, const TokenIndex& tokens, std::string_view text,
             Timings& timings) {
  CpuWatch watch;
  std::vector<float> logits(tokens.size());
  const auto allows = [&](Token token) {
    logits[token] = 0;
    constraint.apply(logits);
    return logits[token] == 0;
  };
  while (!text.empty()) {
    size_t length = std::min(text.size(), tokens.longest_text());
    while (!tokens.find(text.substr(0, length))) --length;
    const Token token = *tokens.find(text.substr(0, length));
    text.remove_prefix(length);
    watch.lap();
    if (!allows(token)) return false;
    constraint.accept(token);
    timings.masks.push_back(watch.lap());
  }
  return allows(tokens.end_tokens()[0]);
}

json answer(const json& question, const TokenIndex& tokens) {
  const Request request{.grammar = question.value("grammar", ""),
                        .json_schema = question.value("schema", "")};
  CpuWatch watch;
  const Constraint first(request, tokens);
  Timings timings{watch.lap()};
  const auto fresh = [&] { return first.fresh(Constraint::kDefaultMemory); };
  json reply{{"walks", json::array()}, {"accepted", json::array()}};
  std::mt19937 random(1);
  for (int i = 0; i < question.value("walks", 0); ++i) {
    const auto text = walk(fresh(), tokens, question.value("favoured", "\"]}"), random);
    if (text) reply["walks"].push_back(*text);
  }
  for (const json& text : question.value("texts", json::array())) {
    reply["accepted"].push_back(accepts(fresh(), tokens, text.get<std::string>(), timings));
  }
  reply["setup_seconds"] = timings.setup;
  reply["mask_seconds"] = timings.masks;
  return reply;
}

}  // namespace

int main(int count, char** arguments) try {
  std::vector<std::string> pieces;
  if (count > 1) {
    for (const json& token : json::parse(std::ifstream(arguments[1]))) {
      const auto bytes = token.get<std::vector<uint8_t>>();
      pieces.emplace_back(bytes.begin(), bytes.end());
    }
  } else {
    for (int byte = 0; byte < 256; ++byte) pieces.emplace_back(1, static_cast<char>(byte));
  }
  std::vector<TokenText> texts{{"", TokenText::Kind::end}};
  for (const std::string& piece : pieces) texts.push_back({piece});
  CpuWatch watch;
  const TokenIndex tokens(std::move(texts));
  const double index_seconds = watch.lap();

  for (std::string line; std::getline(std::cin, line);) {
    json reply;
    try {
      reply = answer(json::parse(line), tokens);
    } catch (const Error& error) {
      reply["error"] = error.what();
    }
    reply["index_seconds"] = index_seconds;
    std::cout << reply.dump(-1, ' ', true) << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
