#include "server/protocols/request_fields.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "server/http/http.h"
#include "server/protocols/sampler_order.h"
#include "server/protocols/token_biases.h"
#include "server/protocols/unsupported.h"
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

/// The field `key`, under whichever of its names `body` has it.
Field any_name(const Field& body, std::string_view key) {
  for (const auto& [name, synonym] : kSynonyms) {
    if (name == key && !body[key] && body[synonym]) return body[synonym];
  }
  return body[key];
}

void read_setting(const Field& body, const SamplingSetting& setting, SamplingOptions& options) {
  const auto find = [&](std::string_view key) {
    return setting.origin == SamplingSetting::Origin::common ? body[key] : body[key].filled();
  };
  Field field = find(setting.name);
  for (std::string_view aliases = setting.aliases; !field;) {
    if (aliases.empty()) return;
    const std::string_view key = aliases.substr(0, aliases.find(' '));
    aliases.remove_prefix(std::min(key.size() + 1, aliases.size()));
    field = find(key);
  }
  SettingValue value = setting.get(options);
  if (int* whole = std::get_if<int>(&value)) {
    field.read(*whole);
  } else {
    field.read(std::get<float>(value));
  }
  setting.set(options, value);
}

/// Reads a string, or a list of them, in place of `strings`. Empty ones are left out.
void read_strings(const Field& field, std::vector<std::string>& strings) {
  if (!field) return;
  strings.clear();
  if (field.is_blank()) return;
  field.each([&](const Field& item) {
    if (!item.is_text()) field.reject("a string or a list of strings");
    if (!item.is_blank()) strings.emplace_back(item.text());
  });
}

void read_seed(const Field& body, std::optional<uint64_t>& seed) {
  const Field field = any_name(body, "seed");
  if (!field) return;
  seed = field.whole();
  // Clients ask for a random seed with -1, and some send it as an unsigned 32-bit number.
  if (field.number_or(0) < 0 || seed == std::numeric_limits<uint32_t>::max()) seed.reset();
  // Under KoboldCpp's name for it, zero is random too.
  if (!body["seed"] && seed == 0) seed.reset();
}

void read_constraint(const Field& body, Request& request) {
  std::string_view grammar = body["grammar"].text_or("");
  if (grammar.empty()) grammar = body["grammar_string"].text_or("");
  Field schema = body["json_schema"];
  if (schema && !schema.is_object() && !schema.is_flag()) schema.reject("a JSON Schema");
  // Alone, {} asks for any JSON. Beside "grammar" it is a settings form's blank.
  if (body["grammar"]) schema = schema.filled();
  if (grammar.empty() && !schema) return;
  if (!grammar.empty() && schema) {
    throw Error(R"(send either "grammar" or "json_schema", not both)");
  }
  request.grammar = grammar;
  request.json_schema = schema ? schema.json_text() : "";
}

/// SillyTavern sends the list as a string that holds its JSON. Any other string is one breaker.
void read_breakers(const Field& field, std::vector<std::string>& breakers) {
  if (field.is_text()) {
    try {
      const Field list = Field::parse_any(field.text());
      if (list.is_list()) return read_strings(list, breakers);
    } catch (const Error&) {
      CancelScope::check();
    }
  }
  read_strings(field, breakers);
}

/// These belong to one family of clients, whose forms may leave them blank.
void read_extra_fields(const Field& body, Request& request) {
  read_sampler_order(body, request.sampling);

  // Beside a list, another name's empty one is a settings form's blank.
  auto stops = strings_in(body["stop_sequence"], kStopLimits);
  if (!stops.empty() && strings_in(any_name(body, "stop"), kStopLimits).empty()) {
    request.stop = std::move(stops);
  }
  auto phrases = strings_in(body["banned_tokens"], kPhraseLimits);
  if (phrases.empty()) phrases = strings_in(body["banned_strings"], kPhraseLimits);
  if (!phrases.empty()) request.banned_phrases = std::move(phrases);

  if (!any_name(body, "ignore_eos"))
    body["use_default_badwordsids"].filled().read(request.ignore_eos);
}

/// These mean something only to a server that shifts the context.
void read_shift(const Field& body, Request& request) {
  if (!request.kept_in_shift) return;
  body.either("n_keep", "num_keep").read(*request.kept_in_shift);
  if (const Field dropped = body["n_discard"]; dropped.whole_or(0) > 0) {
    refuse(dropped, "a shift always drops half of what is not kept");
  }
}

void read_shown_tokens(const Field& body, Request& request) {
  bool skips = !request.render_special;
  body["skip_special_tokens"].read(skips);
  request.render_special = !skips;
  body["render_special"].read(request.render_special);
  read_strings(body["preserved_tokens"], request.preserved_tokens);
}

}  // namespace

std::vector<std::string> strings_in(const Field& field, StringLimits limits) {
  std::vector<std::string> strings;
  field.each([&](const Field& item) {
    if (item.is_blank()) return;
    if (!item.is_text() || item.text().size() > limits.bytes || strings.size() == limits.count) {
      field.reject(
          format("at most {} strings, each of at most {} bytes", limits.count, limits.bytes));
    }
    strings.emplace_back(item.text());
  });
  return strings;
}

std::string spell_tokens(std::span<const Token> tokens, const Vocabulary& vocabulary,
                         bool render_special) {
  size_t bytes = 0;
  for (const Token token : tokens) {
    CancelScope::check();
    bytes += vocabulary.piece(token).size();
    if (bytes > kMaxTextBytes) {
      fail("the tokens spell over {} MiB of text; send fewer", kMaxTextBytes >> 20);
    }
  }
  return vocabulary.detokenize(tokens, render_special);
}

std::vector<Token> read_tokens(const Field& field, const Vocabulary& vocabulary,
                               TokenizeOptions options) {
  constexpr std::string_view kExpected = "text, or a list of token ids and texts";
  if (!field.required().is_text() && !field.is_list()) field.reject(kExpected);
  std::vector<Token> tokens;
  field.each([&](const Field& item) {
    if (item.is_text()) {
      const auto more = vocabulary.tokenize(item.text(), options);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else if (!item.is_whole()) {
      field.reject(kExpected);
    } else if (const int64_t id = item.whole(); id >= 0 && id < vocabulary.size()) {
      tokens.push_back(static_cast<Token>(id));
    } else {
      fail("\"{}\" holds the token {}, but ids run from 0 to {}", field.path(), item.json_text(),
           vocabulary.size() - 1);
    }
    options.add_special = false;
  });
  return tokens;
}

void read_sampling_fields(const Field& body, const Vocabulary& vocabulary, Request& request) {
  SamplingOptions& options = request.sampling;
  for (const SamplingSetting& setting : kSamplingSettings) read_setting(body, setting, options);
  read_breakers(body["dry_sequence_breakers"], options.dry_sequence_breakers);
  read_seed(body, options.seed);
  read_token_biases(body, vocabulary, options);
  any_name(body, "n_predict").read(request.max_tokens);
  read_strings(any_name(body, "stop"), request.stop);
  any_name(body, "ignore_eos").read(request.ignore_eos);
  body["cache_prompt"].read(request.cache_prompt);
  request.report_progress = body["return_progress"].flag_or(false) && body["stream"].flag_or(false);
  read_constraint(body, request);
  read_shift(body, request);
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
