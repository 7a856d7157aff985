#include "server/protocols/request_fields.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "server/http/http.h"
#include "server/protocols/sampler_order.h"
#include "server/protocols/token_biases.h"
#include "suri/error.h"

namespace suri::server {
namespace {

/// Other names for fields that are not in `kSamplingSettings`. Clients send several at once, and
/// the field's own name wins.
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"n_predict", "max_completion_tokens"}, {"n_predict", "max_tokens"},
    {"n_predict", "max_new_tokens"},        {"n_predict", "num_predict"},
    {"stop", "stopping_strings"},           {"seed", "sampler_seed"},
    {"ignore_eos", "ban_eos_token"},
};

/// The name under which `body` has the field `key`.
std::string_view name_in(const Json& body, std::string_view key) {
  if (find_field(body, key) != nullptr) return key;
  for (const auto& [name, synonym] : kSynonyms) {
    if (name == key && find_field(body, synonym) != nullptr) return synonym;
  }
  return key;
}

void read_setting(const Json& body, const SamplingSetting& setting, SamplingOptions& options) {
  const auto find = setting.origin == SamplingSetting::Origin::common ? find_field : find_filled;
  std::string_view key = setting.name;
  for (std::string_view aliases = setting.aliases; find(body, key) == nullptr;) {
    if (aliases.empty()) return;
    key = aliases.substr(0, aliases.find(' '));
    aliases.remove_prefix(std::min(key.size() + 1, aliases.size()));
  }
  SettingValue value = setting.get(options);
  if (int* whole = std::get_if<int>(&value)) {
    read_field(body, key, *whole);
  } else {
    read_field(body, key, std::get<float>(value));
  }
  setting.set(options, value);
}

bool in_vocabulary(int64_t id, const Vocabulary& vocabulary) {
  return id >= 0 && id < vocabulary.size();
}

void read_seed(const Json& body, std::string_view key, std::optional<uint64_t>& seed) {
  const Json* field = find_field(body, key);
  if (field == nullptr) return;
  if (!field->is_number_integer()) reject_field(key, "a whole number");
  seed = field->get<uint64_t>();
  // Clients ask for a random seed with -1, and some send it as an unsigned 32-bit number.
  if (!field->is_number_unsigned() || seed == std::numeric_limits<uint32_t>::max()) seed.reset();
  // To KoboldCpp, whose name this is, zero is random too.
  if (key == "sampler_seed" && seed == 0) seed.reset();
}

void read_constraint(const Json& body, Request& request) {
  std::string grammar;
  read_field(body, "grammar", grammar);
  if (grammar.empty()) read_field(body, "grammar_string", grammar);
  const Json* schema = find_field(body, "json_schema");
  if (schema != nullptr && !schema->is_object() && !schema->is_boolean()) {
    reject_field("json_schema", "a JSON Schema");
  }
  // Alone, {} asks for any JSON. Beside "grammar" it is a settings form's blank.
  if (schema != nullptr && schema->empty() && find_field(body, "grammar") != nullptr) {
    schema = nullptr;
  }
  if (grammar.empty() && schema == nullptr) return;
  if (!grammar.empty() && schema != nullptr) {
    throw Error(R"(send either "grammar" or "json_schema", not both)");
  }
  request.grammar = std::move(grammar);
  request.json_schema = schema != nullptr ? dump(*schema) : "";
}

/// The strings that are not empty, if `text` is the JSON of a list of strings.
std::optional<std::vector<std::string>> parse_string_list(std::string_view text) {
  Json list;
  try {
    list = parse_value(text);
  } catch (const Error&) {
    return std::nullopt;
  }
  const auto is_text = [](const Json& item) { return item.is_string(); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_text)) return std::nullopt;
  auto strings = list.get<std::vector<std::string>>();
  std::erase(strings, "");
  return strings;
}

/// SillyTavern sends the list as a string that holds its JSON. Any other string is one breaker.
void read_breakers(const Json& body, std::vector<std::string>& breakers) {
  constexpr std::string_view kKey = "dry_sequence_breakers";
  read_strings(body, kKey, breakers);
  const Json* field = find_field(body, kKey);
  if (field == nullptr || !field->is_string()) return;
  if (auto list = parse_string_list(field->get_ref<const std::string&>())) {
    breakers = std::move(*list);
  }
}

/// These belong to one family of clients, whose forms may leave them blank.
void read_extra_fields(const Json& body, Request& request) {
  read_sampler_order(body, request.sampling);

  // Beside a list, another name's empty one is a settings form's blank.
  auto stops = strings_in(body, "stop_sequence", kStopLimits);
  if (!stops.empty() && strings_in(body, name_in(body, "stop"), kStopLimits).empty()) {
    request.stop = std::move(stops);
  }
  auto phrases = strings_in(body, "banned_tokens", kPhraseLimits);
  if (phrases.empty()) phrases = strings_in(body, "banned_strings", kPhraseLimits);
  if (!phrases.empty()) request.banned_phrases = std::move(phrases);

  constexpr std::string_view kBansEos = "use_default_badwordsids";
  if (find_field(body, name_in(body, "ignore_eos")) == nullptr &&
      find_filled(body, kBansEos) != nullptr) {
    read_field(body, kBansEos, request.ignore_eos);
  }
}

void read_shown_tokens(const Json& body, Request& request) {
  bool skips = !request.render_special;
  read_field(body, "skip_special_tokens", skips);
  request.render_special = !skips;
  read_field(body, "render_special", request.render_special);
  read_strings(body, "preserved_tokens", request.preserved_tokens);
}

}  // namespace

void read_strings(const Json& body, std::string_view key, std::vector<std::string>& strings) {
  const Json* field = find_field(body, key);
  if (field == nullptr) return;
  strings.clear();
  // Iterating over a lone string visits the string itself.
  for (const Json& item : *field) {
    if (!item.is_string() || field->is_object()) reject_field(key, "a string or a list of strings");
    if (auto text = item.get<std::string>(); !text.empty()) strings.push_back(std::move(text));
  }
}

std::vector<std::string> strings_in(const Json& body, std::string_view key, StringLimits limits) {
  const Json* field = find_filled(body, key);
  if (field == nullptr) return {};
  std::vector<std::string> strings;
  for (const Json& item : *field) {
    if (is_blank(item)) continue;
    const auto* text = item.get_ptr<const std::string*>();
    if (text == nullptr || field->is_object() || text->size() > limits.bytes ||
        strings.size() == limits.count) {
      reject_field(
          key, format("at most {} strings, each of at most {} bytes", limits.count, limits.bytes));
    }
    strings.push_back(*text);
  }
  return strings;
}

std::string spell_tokens(std::span<const Token> tokens, const Vocabulary& vocabulary,
                         bool render_special) {
  size_t bytes = 0;
  for (const Token token : tokens) {
    CancelScope::check();
    bytes += vocabulary.piece(token).size();
    if (bytes > kMaxBodyBytes) {
      fail("the tokens spell over {} MiB of text; send fewer", kMaxBodyBytes >> 20);
    }
  }
  return vocabulary.detokenize(tokens, render_special);
}

std::vector<Token> read_tokens(const Json& value, std::string_view key,
                               const Vocabulary& vocabulary, TokenizeOptions options) {
  constexpr std::string_view kExpected = "text, or a list of token ids and texts";
  if (!value.is_string() && !value.is_array()) reject_field(key, kExpected);
  std::vector<Token> tokens;
  for (const Json& item : value) {
    CancelScope::check();
    if (item.is_string()) {
      const auto more = vocabulary.tokenize(item.get_ref<const std::string&>(), options);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else if (!item.is_number_integer()) {
      reject_field(key, kExpected);
    } else if (in_vocabulary(item.get<int64_t>(), vocabulary)) {
      tokens.push_back(item.get<Token>());
    } else {
      throw Error("\"" + std::string(key) + "\" holds the token " + dump(item) +
                  ", but ids run from 0 to " + std::to_string(vocabulary.size() - 1));
    }
    options.add_special = false;
  }
  return tokens;
}

void read_sampling_fields(const Json& body, const Vocabulary& vocabulary, Request& request) {
  SamplingOptions& options = request.sampling;
  for (const SamplingSetting& setting : kSamplingSettings) read_setting(body, setting, options);
  read_breakers(body, options.dry_sequence_breakers);
  read_seed(body, name_in(body, "seed"), options.seed);
  read_token_biases(body, vocabulary, options);
  read_field(body, name_in(body, "n_predict"), request.max_tokens);
  read_strings(body, name_in(body, "stop"), request.stop);
  read_field(body, name_in(body, "ignore_eos"), request.ignore_eos);
  read_field(body, "cache_prompt", request.cache_prompt);
  read_constraint(body, request);
  read_shown_tokens(body, request);
  read_extra_fields(body, request);
}

Json generation_settings(const Request& request) {
  const SamplingOptions& options = request.sampling;
  Json fields;
  // llama-server's number for a random seed.
  fields["seed"] = options.seed.value_or(std::numeric_limits<uint32_t>::max());
  for (const SamplingSetting& setting : kSamplingSettings) {
    if (setting.origin == SamplingSetting::Origin::other) continue;
    std::visit([&](const auto& value) { fields[setting.name] = value; }, setting.get(options));
  }
  fields["samplers"] = sampler_names(options);
  fields["dry_sequence_breakers"] = options.dry_sequence_breakers;
  fields["n_predict"] = request.max_tokens;
  fields["max_tokens"] = request.max_tokens;
  fields["n_probs"] = request.top_logprobs.value_or(0);
  fields["stop"] = request.stop;
  fields["ignore_eos"] = request.ignore_eos;
  return fields;
}

}  // namespace suri::server
