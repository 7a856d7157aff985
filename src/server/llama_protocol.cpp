#include "server/llama_protocol.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/error_body.h"
#include "server/json.h"
#include "server/request_fields.h"

namespace suri::server::llama {
namespace {

// A reply of any length may list this many alternatives a token. A short one may list more.
constexpr int kMaxProbsPerToken = 100;
constexpr int64_t kMaxProbsPerReply = 1'000'000;

/// A long list is kept as text, which is a tenth of the size of a tree of values.
void append_item(std::string& items, const std::string& item) {
  if (!items.empty()) items += ',';
  items += item;
}

/// `object`, which is not empty, with one more field that lists `items`.
std::string dump_with_list(const Json& object, const std::string& key, const std::string& items) {
  std::string text = dump(object);
  text.pop_back();
  return text + ",\"" + key + "\":[" + items + "]}";
}

Json byte_values(const std::string& piece) {
  return std::vector<uint8_t>(piece.begin(), piece.end());
}

Json token_logprob(const Vocabulary& vocabulary, Token token, float logprob) {
  const std::string piece = vocabulary.piece(token);
  Json entry;
  entry["id"] = token;
  entry["token"] = piece;
  entry["bytes"] = byte_values(piece);
  entry["logprob"] = std::max(logprob, std::numeric_limits<float>::lowest());  // JSON has no -inf
  return entry;
}

void add_rate(Json& timings, const std::string& phase, int tokens, int steps, double seconds) {
  const bool timed = steps > 0 && seconds > 0;
  timings[phase + "_n"] = tokens;
  timings[phase + "_ms"] = 1000 * seconds;
  timings[phase + "_per_token_ms"] = timed ? 1000 * seconds / steps : 0;
  timings[phase + "_per_second"] = timed ? steps / seconds : 0;
}

Json timings(const Summary& summary) {
  const int computed = summary.prompt_tokens - summary.cached_tokens;
  const int generated = summary.generated_tokens;
  Json timings;
  timings["cache_n"] = summary.cached_tokens;
  add_rate(timings, "prompt", computed, computed, summary.prompt_seconds);
  add_rate(timings, "predicted", generated, generated - 1, summary.generation_seconds);
  return timings;
}

const char* stop_type(FinishReason reason) {
  if (reason == FinishReason::end_of_text) return "eos";
  return reason == FinishReason::stop_string ? "word" : "limit";
}

Json generation_settings(const Request& request, bool stream) {
  Json settings = sampler_fields(request.sampling);
  settings["n_predict"] = settings["max_tokens"] = request.max_tokens;
  settings["n_probs"] = request.top_logprobs.value_or(0);
  settings["stop"] = request.stop;
  settings["ignore_eos"] = request.ignore_eos;
  settings["stream"] = stream;
  return settings;
}

std::string event(const std::string& data) { return "data: " + data + "\n\n"; }

class CompletionResponder final : public Responder {
 public:
  CompletionResponder(const Call& call, const Request& request, bool stream, bool return_tokens)
      : model_(call.model),
        stream_(stream),
        return_tokens_(return_tokens || stream),
        with_probabilities_(request.top_logprobs.has_value()),
        prompt_(request.prompt),
        settings_(generation_settings(request, stream)),
        generation_(call.model.generate(request, call.wake)) {}

  std::optional<ResponsePart> poll() override {
    const std::optional<Update> update = generation_.poll();
    if (!update) return std::nullopt;
    gather(*update);
    const std::optional<Summary>& summary = update->summary;
    const bool failed = summary && (summary->reason == FinishReason::error ||
                                    summary->reason == FinishReason::cancelled);
    const auto last_body = [&] {
      return failed ? error_body(500, summary->detail) : take_reply(final_fields(*summary));
    };
    if (!stream_) {
      if (!summary) return std::nullopt;
      return ResponsePart{.data = last_body(), .status = failed ? 500 : 200};
    }
    ResponsePart part{.event_stream = true, .last = summary.has_value()};
    if (!content_.empty() || !tokens_.empty()) part.data = event(take_reply({{"stop", false}}));
    if (summary) part.data += event(last_body());
    return part;
  }

 private:
  void gather(const Update& update) {
    content_ += update.text;
    has_new_line_ = has_new_line_ || update.text.find('\n') != std::string::npos;
    predicted_ += update.tokens.size();
    const Vocabulary& vocabulary = model_.vocabulary();
    for (const GeneratedToken& step : update.tokens) {
      if (return_tokens_) tokens_.push_back(step.token);
      if (!with_probabilities_) continue;
      std::string top;
      for (const TokenLogprob& other : step.top) {
        append_item(top, dump(token_logprob(vocabulary, other.token, other.logprob)));
      }
      const Json chosen = token_logprob(vocabulary, step.token, step.logprob);
      append_item(probabilities_, dump_with_list(chosen, "top_logprobs", top));
    }
  }

  Json final_fields(const Summary& summary) {
    settings_["seed"] = summary.seed;
    Json fields;
    fields["stop"] = true;
    fields["model"] = model_.info().path.filename().string();
    fields["prompt"] = model_.vocabulary().detokenize(prompt_);
    fields["generation_settings"] = std::move(settings_);
    fields["has_new_line"] = has_new_line_;
    fields["truncated"] = summary.reason == FinishReason::context_full;
    fields["stop_type"] = stop_type(summary.reason);
    fields["stopping_word"] = summary.reason == FinishReason::stop_string ? summary.detail : "";
    fields["tokens_cached"] = summary.prompt_tokens + std::max(summary.generated_tokens - 1, 0);
    fields["timings"] = timings(summary);
    return fields;
  }

  /// Adds to `fields` all that has been gathered since the last reply.
  std::string take_reply(Json fields) {
    fields["index"] = 0;
    fields["id_slot"] = -1;
    fields["content"] = std::exchange(content_, {});
    fields["tokens"] = std::exchange(tokens_, {});
    fields["tokens_predicted"] = predicted_;
    fields["tokens_evaluated"] = prompt_.size();
    if (probabilities_.empty()) return dump(fields);
    return dump_with_list(fields, "completion_probabilities", std::exchange(probabilities_, {}));
  }

  const Model& model_;
  bool stream_;
  bool return_tokens_;
  bool with_probabilities_;
  std::vector<Token> prompt_;
  Json settings_;
  std::string content_;
  std::vector<Token> tokens_;
  std::string probabilities_;
  size_t predicted_ = 0;
  bool has_new_line_ = false;
  Generation generation_;
};

std::vector<Token> read_prompt(const Json& body, const Vocabulary& vocabulary) {
  const Json* prompt = find_field(body, "prompt");
  if (prompt == nullptr) throw Error("\"prompt\" is missing");
  // To llama-server, a list with no token id in it is a list of prompts.
  if (prompt->is_array() && !prompt->empty() &&
      std::none_of(prompt->begin(), prompt->end(), [](const Json& v) { return v.is_number(); })) {
    if (prompt->size() > 1) throw Error("\"prompt\" lists several prompts; send one a request");
    prompt = &prompt->front();
  }
  return read_tokens(*prompt, "prompt", vocabulary, {.add_special = true, .parse_special = true});
}

std::optional<int> read_n_probs(const Json& body, const Model& model, int max_tokens) {
  int count = 0;
  read_field(body, "n_probs", count);
  if (count <= 0) return std::nullopt;
  count = std::min(count, model.vocabulary().size());
  const int context = model.memory().context;
  const int64_t length = max_tokens < 0 ? context : std::min(max_tokens, context);
  if (count > kMaxProbsPerToken && count * length > kMaxProbsPerReply) {
    reject_field("n_probs", "at most " + std::to_string(kMaxProbsPerToken) + ", or at most " +
                                std::to_string(kMaxProbsPerReply) + " divided by \"n_predict\"");
  }
  return count;
}

std::unique_ptr<Responder> refuse_long_prompt(size_t tokens, int context) {
  Json error;
  error["code"] = 400;
  error["message"] = "the prompt has " + std::to_string(tokens) +
                     " tokens, which leaves no room in the context of " + std::to_string(context) +
                     "; shorten it, or start the server with a larger -c";
  error["type"] = "exceed_context_size_error";
  error["n_prompt_tokens"] = tokens;
  error["n_ctx"] = context;
  return respond({.data = dump({{"error", error}}), .status = 400});
}

}  // namespace

std::unique_ptr<Responder> health(const Call& /*call*/) {
  return respond({.data = R"({"status":"ok"})"});
}

std::unique_ptr<Responder> completion(const Call& call) {
  const Json body = parse_body(call.request.body);
  const Vocabulary& vocabulary = call.model.vocabulary();
  Request request = call.defaults;
  read_sampling_fields(body, vocabulary, request);
  read_field(body, "max_tokens", request.max_tokens);
  read_field(body, "n_predict", request.max_tokens);
  read_field(body, "cache_prompt", request.cache_prompt);
  request.top_logprobs = read_n_probs(body, call.model, request.max_tokens);
  bool stream = false;
  bool return_tokens = false;
  read_field(body, "stream", stream);
  read_field(body, "return_tokens", return_tokens);
  request.prompt = read_prompt(body, vocabulary);
  const int context = call.model.memory().context;
  if (std::ssize(request.prompt) >= context) {
    return refuse_long_prompt(request.prompt.size(), context);
  }
  return std::make_unique<CompletionResponder>(call, request, stream, return_tokens);
}

std::unique_ptr<Responder> tokenize(const Call& call) {
  const Json body = parse_body(call.request.body);
  const Vocabulary& vocabulary = call.model.vocabulary();
  TokenizeOptions options{.add_special = false, .parse_special = true};
  bool with_pieces = false;
  read_field(body, "add_special", options.add_special);
  read_field(body, "parse_special", options.parse_special);
  read_field(body, "with_pieces", with_pieces);

  const auto describe = [&](Token token) {
    if (!with_pieces) return std::to_string(token);
    const std::string piece = vocabulary.piece(token);
    return dump({{"id", token}, {"piece", is_utf8(piece) ? Json(piece) : byte_values(piece)}});
  };
  std::string items;
  if (const Json* content = find_field(body, "content")) {
    for (const Token token : read_tokens(*content, "content", vocabulary, options)) {
      append_item(items, describe(token));
    }
  }
  return respond({.data = R"({"tokens":[)" + items + "]}"});
}

std::unique_ptr<Responder> detokenize(const Call& call) {
  const Json body = parse_body(call.request.body);
  const Vocabulary& vocabulary = call.model.vocabulary();
  std::string content;
  if (const Json* tokens = find_field(body, "tokens")) {
    if (!tokens->is_array()) reject_field("tokens", "a list of token ids");
    content = vocabulary.detokenize(read_tokens(*tokens, "tokens", vocabulary, {}));
  }
  return respond({.data = dump({{"content", std::move(content)}})});
}

}  // namespace suri::server::llama
