#include "server/protocols/token_biases.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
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

[[noreturn]] void reject_logit_bias() {
  reject_field("logit_bias", "[[token id or text, number or false], ...], or an object of those");
}

double read_bias(const Json& value) {
  if (value.is_boolean() && !value.get<bool>()) return kBan;
  if (!value.is_number()) reject_logit_bias();
  return within_float(value.get<double>());
}

void read_logit_bias(const Json& field, const Vocabulary& vocabulary, BiasSums& sums) {
  if (!field.is_structured()) reject_logit_bias();
  const auto add = [&](const Json& target, double bias) {
    if (target.is_number_integer()) {
      return bias_token(target.get<int64_t>(), bias, vocabulary, sums);
    }
    if (!target.is_string()) reject_logit_bias();
    for (const Token token : vocabulary.tokenize(target.get_ref<const std::string&>())) {
      bias_token(token, bias, vocabulary, sums);
    }
  };
  for (auto item = field.begin(); item != field.end(); ++item) {
    if (field.is_object()) {
      const std::optional<int64_t> id = spelled_id(item.key());
      add(id ? Json(*id) : Json(item.key()), read_bias(*item));
    } else if (item->is_array() && item->size() == 2) {
      add(item->front(), read_bias(item->back()));
    } else {
      reject_logit_bias();
    }
  }
}

[[noreturn]] void reject_token_bans() {
  reject_field("custom_token_bans", "a list of token ids, or a string of them with commas between");
}

void read_token_bans(const Json& field, const Vocabulary& vocabulary, BiasSums& sums) {
  if (field.is_string()) {
    std::istringstream words(field.get<std::string>());
    for (std::string word; std::getline(words >> std::ws, word, ',');) {
      if (word.empty()) continue;
      const std::optional<int64_t> id =
          spelled_id(word.erase(word.find_last_not_of(" \t\r\n") + 1));
      if (!id) reject_token_bans();
      bias_token(*id, kBan, vocabulary, sums);
    }
    return;
  }
  if (!field.is_array()) reject_token_bans();
  for (const Json& id : field) {
    if (!id.is_number_integer()) reject_token_bans();
    bias_token(id.get<int64_t>(), kBan, vocabulary, sums);
  }
}

}  // namespace

void read_token_biases(const Json& body, const Vocabulary& vocabulary, SamplingOptions& options) {
  BiasSums sums;
  if (const Json* field = find_field(body, "logit_bias")) {
    read_logit_bias(*field, vocabulary, sums);
  } else {
    for (const auto& [token, bias] : options.logit_bias) sums[token] += bias;
  }
  if (const Json* field = find_filled(body, "custom_token_bans")) {
    read_token_bans(*field, vocabulary, sums);
  }
  options.logit_bias.clear();
  for (const auto& [token, sum] : sums) {
    options.logit_bias.emplace_back(token, sum == kBan ? sum : within_float(sum));
  }
}

}  // namespace suri::server
