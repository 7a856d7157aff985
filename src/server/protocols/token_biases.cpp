#include "server/protocols/token_biases.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>
#include <sstream>

#include "base/error.h"

namespace suri::server {
namespace {

constexpr double kBan = -std::numeric_limits<double>::infinity();

/// Each token's biases, summed.
using BiasSums = std::map<Token, double>;

double within_float(double bias) {
  using Limits = std::numeric_limits<float>;
  return std::clamp<double>(bias, Limits::lowest(), Limits::max());
}

void bias_token(int64_t id, double bias, const Vocabulary& vocabulary, BiasSums& sums) {
  CancelScope::check();
  if (id >= 0 && id < vocabulary.size()) {
    sums[static_cast<Token>(id)] += bias;
  } else if (bias > 0) {
    // Clients keep one list of bans for all their models, and a token that is not there is never
    // written. But it cannot be made likelier.
    fail("\"logit_bias\" favours the token {}, but ids run from 0 to {}", id,
         vocabulary.size() - 1);
  }
}

std::optional<int64_t> spelled_id(std::string_view text) {
  int64_t id = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return id;
}

void read_logit_bias(const Field& field, const Vocabulary& vocabulary, BiasSums& sums) {
  constexpr std::string_view kExpected =
      "[[token id or text, number or false], ...], or an object of those";
  const auto bias_in = [&](const Field& value) {
    if (!value.is_false() && !value.is_number()) field.reject(kExpected);
    return value.is_false() ? kBan : within_float(value.number_or(0));
  };
  const auto bias_text = [&](std::string_view text, double bias) {
    for (const Token token : vocabulary.tokenize(text)) bias_token(token, bias, vocabulary, sums);
  };
  if (field.is_object()) {
    return field.each_member([&](std::string_view key, const Field& value) {
      const std::optional<int64_t> id = spelled_id(key);
      id ? bias_token(*id, bias_in(value), vocabulary, sums) : bias_text(key, bias_in(value));
    });
  }
  field.each([&](const Field& pair) {
    if (!pair.is_list() || pair.size() != 2) field.reject(kExpected);
    const Field target = pair.item(0);
    const double bias = bias_in(pair.item(1));
    if (target.is_whole()) return bias_token(target.whole(), bias, vocabulary, sums);
    if (!target.is_text()) field.reject(kExpected);
    bias_text(target.text(), bias);
  });
}

void read_token_bans(const Field& field, const Vocabulary& vocabulary, BiasSums& sums) {
  constexpr std::string_view kExpected =
      "a list of token ids, or a string of them with commas between";
  if (field.is_text()) {
    std::istringstream words{std::string(field.text())};
    for (std::string word; std::getline(words >> std::ws, word, ',');) {
      if (word.empty()) continue;
      const std::optional<int64_t> id =
          spelled_id(word.erase(word.find_last_not_of(" \t\r\n") + 1));
      if (!id) field.reject(kExpected);
      bias_token(*id, kBan, vocabulary, sums);
    }
    return;
  }
  if (!field.is_list()) field.reject(kExpected);
  for (const Field& id : field) {
    if (!id.is_whole()) field.reject(kExpected);
    bias_token(id.whole(), kBan, vocabulary, sums);
  }
}

}  // namespace

void read_token_biases(const Field& body, const Vocabulary& vocabulary, SamplingOptions& options) {
  BiasSums sums;
  if (const Field field = body["logit_bias"]) {
    read_logit_bias(field, vocabulary, sums);
  } else {
    for (const auto& [token, bias] : options.logit_bias) sums[token] += bias;
  }
  if (const Field field = body["custom_token_bans"].filled()) {
    read_token_bans(field, vocabulary, sums);
  }
  options.logit_bias.clear();
  for (const auto& [token, sum] : sums) {
    options.logit_bias.emplace_back(token, sum == kBan ? sum : within_float(sum));
  }
}

}  // namespace suri::server
