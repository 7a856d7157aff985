#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/base64.h"
#include "base/error.h"
#include "server/http/field.h"
#include "server/http/json_text.h"
#include "server/protocols/ollama.h"
#include "server/protocols/protocols.h"
#include "server/protocols/request_fields.h"
#include "server/protocols/unsupported.h"

namespace suri::server {
namespace {

constexpr size_t kMaxEmbeddingInputs = 2048;
constexpr size_t kMaxEmbeddingNumbers = size_t{1} << 23;

using Embeddings = std::vector<Embedding>;

// The values of llama-server's "embd_normalize". Any other, p, is the p-norm.
constexpr int kUnscaled = -1;
constexpr int kInt16Range = 0;
constexpr int kEuclidean = 2;

void scale_to_norm(std::span<float> vector, int norm) {
  double largest = 0;
  for (const float value : vector) largest = std::max<double>(largest, std::abs(value));
  if (largest == 0) return;
  // Powers of fractions of the largest cannot overflow.
  double sum = 0;
  for (const float value : vector) sum += std::pow(std::abs(value) / largest, norm);
  const double divisor = largest * (norm == kInt16Range ? 1 / 32760.0 : std::pow(sum, 1.0 / norm));
  for (float& value : vector) value = static_cast<float>(value / divisor);
}

/// The library scales to the Euclidean norm itself.
void scale_all(Embeddings& embeddings, int norm) {
  if (norm == kUnscaled || norm == kEuclidean) return;
  for (Embedding& embedding : embeddings) {
    for (size_t at = 0; at < embedding.values.size(); at += embedding.width) {
      scale_to_norm(std::span(embedding.values).subspan(at, embedding.width), norm);
    }
  }
}

int64_t embedded_tokens(const Embeddings& embeddings) {
  int64_t tokens = 0;
  for (const Embedding& embedding : embeddings) tokens += embedding.tokens;
  return tokens;
}

class EmbeddingResponder final : public Responder {
 public:
  using Write = std::function<JsonText(const Embeddings&)>;

  /// `numbers` is how many the embeddings will have together.
  EmbeddingResponder(const Call& call, PendingEmbeddings pending, size_t numbers, int norm,
                     Write write)
      : record_(call.record),
        pending_(std::move(pending)),
        numbers_(numbers),
        norm_(norm),
        write_(std::move(write)) {}

  std::optional<ResponsePart> poll() override {
    if (!reply_) {
      if (!pending_.ready()) return std::nullopt;
      embeddings_ = pending_.get();
      record_.prompt_tokens = embedded_tokens(embeddings_);
      scale_all(embeddings_, norm_);
      reply_.emplace(write_(embeddings_));
    }
    return ResponsePart{.data = reply_->next(), .last = reply_->done()};
  }

  size_t held_bytes() const override { return numbers_ * sizeof(float); }

 private:
  RequestRecord& record_;
  PendingEmbeddings pending_;
  size_t numbers_;
  int norm_;
  Write write_;
  Embeddings embeddings_;
  std::optional<JsonParts> reply_;
};

void check_input_count(const Field& list) {
  if (list.size() > kMaxEmbeddingInputs) {
    fail("\"{}\" has {} items, and the limit is {}; send them in several requests", list.path(),
         list.size(), kMaxEmbeddingInputs);
  }
}

std::vector<Field> embedding_inputs(const Field& input) {
  if (!input.required().is_list() || input.holds_number()) return {input};
  if (input.size() == 0) input.reject("text, or a list that is not empty");
  check_input_count(input);
  std::vector<Field> inputs;
  for (const Field& item : input) inputs.push_back(item);
  return inputs;
}

/// What every route reads alike. Each adds its inputs, and has its own defaults.
EmbeddingRequest embedding_settings(const Call& call, bool truncate, bool normalize) {
  const Field& body = call.body;
  refuse_unsupported(body, kEmbeddingApi);
  EmbeddingRequest request{.pooling = call.pooling.value_or(call.model.default_pooling()),
                           .dimensions = std::max(body["dimensions"].whole_or(0), 0),
                           .truncate = body["truncate"].flag_or(truncate || call.truncates_inputs),
                           .parse_special = body["parse_special"].flag_or(true)};
  request.normalize = normalize && request.pooling != Pooling::none;
  if (const Field name = body["prompt_name"]) request.prompt_name = name.text();
  return request;
}

/// To Ollama, zero dimensions is all of them.
EmbeddingRequest openai_settings(const Call& call) {
  const Field dimensions = call.body["dimensions"];
  if (dimensions.whole_or(1) < 1) dimensions.reject("at least 1");
  return embedding_settings(call, /*truncate=*/false, /*normalize=*/true);
}

size_t tokens_in(const EmbeddingInput& input, const EmbeddingRequest& request, const Model& model) {
  const auto* text = std::get_if<std::string>(&input);
  if (text == nullptr) return std::get<std::vector<Token>>(input).size();
  const TokenizeOptions options{.add_special = true, .parse_special = request.parse_special};
  return model.vocabulary().tokenize(*text, options).size();
}

size_t vectors_for(const EmbeddingInput& input, const EmbeddingRequest& request,
                   const Model& model) {
  if (request.pooling != Pooling::none) return 1;
  return std::min<size_t>(tokens_in(input, request, model), model.memory().context);
}

/// Inputs are cut only to the server's context, so none may be affected by another `num_ctx`.
void check_ollama_context(const Call& call, const EmbeddingRequest& request) {
  const Field options = call.body["options"];
  refuse_unsupported(options, kEmbeddingApi);
  const int context = call.model.memory().context;
  const int wanted = ollama::wanted_context(call);
  if (wanted == context) return;
  for (const EmbeddingInput& input : request.inputs) {
    const size_t tokens = tokens_in(input, request, call.model);
    if (tokens <= static_cast<size_t>(std::min(wanted, context))) continue;
    refuse(options["num_ctx"], format("an input has {} tokens, and can be cut only to the server's "
                                      "context of {}, which -c sets",
                                      tokens, context));
  }
}

std::unique_ptr<Responder> run_embedding(const Call& call, EmbeddingRequest request,
                                         EmbeddingResponder::Write write) {
  const Field asked = call.body["embd_normalize"];
  const int norm =
      asked.whole_or(call.body["normalize"].flag_or(request.normalize) ? kEuclidean : kUnscaled);
  if (norm < kUnscaled || asked.number_or(norm) != norm) asked.reject("a whole number from -1 up");
  request.normalize = norm == kEuclidean;
  size_t vectors = 0;
  for (const EmbeddingInput& input : request.inputs) {
    vectors += vectors_for(input, request, call.model);
  }
  const int full_width = call.model.embedding_width();
  const int width = request.dimensions > 0 ? std::min(request.dimensions, full_width) : full_width;
  if (vectors * width > kMaxEmbeddingNumbers) {
    fail("the reply would hold {} vectors of {} numbers, and the limit is {} numbers; send less",
         vectors, width, kMaxEmbeddingNumbers);
  }
  return std::make_unique<EmbeddingResponder>(call, call.embed(std::move(request)), vectors * width,
                                              norm, std::move(write));
}

JsonText vector_as_numbers(std::span<const float> values) {
  JsonText numbers = JsonText::list();
  for (const float value : values) numbers.push(value);
  return numbers;
}

JsonText vector_rows(const Embedding& embedding) {
  const std::span<const float> values = embedding.values;
  const size_t width = embedding.width;
  return JsonText::lazy_list(values.size() / width, [values, width](size_t row) {
    return vector_as_numbers(values.subspan(row * width, width));
  });
}

JsonText vector_as_base64(std::span<const float> values) {
  static_assert(std::endian::native == std::endian::little);
  return to_base64({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

void require_pooling(const EmbeddingRequest& request) {
  if (request.pooling != Pooling::none) return;
  throw Error(
      "with no pooling there is a vector for each token, which only /embedding returns; start "
      "the server with --pooling mean, cls or last");
}

JsonText embedding_usage(const Embeddings& embeddings) {
  const int64_t tokens = embedded_tokens(embeddings);
  return JsonText::object({{"prompt_tokens", tokens}, {"total_tokens", tokens}});
}

struct RankingForm {
  /// That of Text Embeddings Inference, instead of Jina's.
  bool bare_list;
  /// Scores are logits, and not their sigmoids.
  bool raw_scores;
  size_t top_n;
  std::string model;
  /// Empty unless the reply repeats them.
  std::vector<std::string> documents;
};

JsonText write_ranking(const RankingForm& form, const Embeddings& logits) {
  const auto score = [&](size_t index) { return logits[index].values.front(); };
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return score(a) > score(b); });
  order.resize(std::min(order.size(), form.top_n));

  JsonText results = JsonText::list();
  for (const size_t index : order) {
    JsonText result = JsonText::object({{"index", index}});
    result.set(form.bare_list ? "score" : "relevance_score",
               form.raw_scores ? score(index) : 1 / (1 + std::exp(-score(index))));
    if (!form.documents.empty() && form.bare_list) {
      result.set("text", form.documents[index]);
    } else if (!form.documents.empty()) {
      result.set("document", JsonText::object({{"text", form.documents[index]}}));
    }
    results.push(result);
  }
  if (form.bare_list) return results;
  return JsonText::object({{"object", "list"},
                           {"model", form.model},
                           {"usage", embedding_usage(logits)},
                           {"results", results}});
}

}  // namespace

std::unique_ptr<Responder> openai_embeddings(const Call& call) {
  const Field& body = call.body;
  EmbeddingRequest request = openai_settings(call);
  require_pooling(request);
  for (const Field& input : embedding_inputs(body["input"])) {
    if (input.holds_number()) {
      throw Error(
          "\"input\" holds token ids, which clients make with OpenAI's tokenizer and not this "
          "model's; send text (in LangChain, set check_embedding_ctx_length=False)");
    }
    request.inputs.emplace_back(std::string(input.text()));
  }
  const Field encoding = body["encoding_format"];
  const bool base64 = encoding.text_or("") == "base64";
  if (!base64 && encoding.text_or("float") != "float") encoding.reject(R"("float" or "base64")");

  return run_embedding(
      call, std::move(request), [base64, model = call.model_name](const Embeddings& all) {
        const auto encode = base64 ? vector_as_base64 : vector_as_numbers;
        const JsonText data = JsonText::lazy_list(all.size(), [&all, encode](size_t i) {
          return JsonText::object(
              {{"object", "embedding"}, {"index", i}, {"embedding", encode(all[i].values)}});
        });
        return JsonText::object({{"object", "list"},
                                 {"model", model},
                                 {"usage", embedding_usage(all)},
                                 {"data", data}});
      });
}

std::unique_ptr<Responder> llama_embedding(const Call& call) {
  const Field& body = call.body;
  EmbeddingRequest request = openai_settings(call);
  const Field encoding = body["encoding_format"];
  if (encoding.text_or("float") != "float") refuse(encoding, "only /v1/embeddings takes it");
  for (const Field& input : embedding_inputs(body.either("content", "input"))) {
    if (input.is_text()) {
      request.inputs.emplace_back(std::string(input.text()));
    } else {
      request.inputs.emplace_back(
          read_tokens(input, call.model.vocabulary(),
                      {.add_special = true, .parse_special = request.parse_special}));
    }
  }

  return run_embedding(call, std::move(request), [](const Embeddings& all) {
    return JsonText::lazy_list(all.size(), [&all](size_t i) {
      return JsonText::object({{"index", i}, {"embedding", vector_rows(all[i])}});
    });
  });
}

std::unique_ptr<Responder> ollama_embed(const Call& call) {
  const Field& body = call.body;
  ollama::keep_alive(call);
  EmbeddingRequest request = embedding_settings(call, /*truncate=*/true, /*normalize=*/true);
  require_pooling(request);
  // With no input the request only loads the model.
  const Field input = body["input"];
  if (input.is_list() ? input.size() > 0 : !input.text_or("").empty()) {
    for (const Field& item : embedding_inputs(input)) {
      request.inputs.emplace_back(std::string(item.text()));
    }
  }
  check_ollama_context(call, request);
  const std::string model = ollama::reply_name(body, call.model_name);
  return run_embedding(
      call, std::move(request), [model, &lease = call.lease](const Embeddings& all) {
        JsonText reply = JsonText::object({{"model", model}});
        ollama::add_durations(reply, lease);
        const auto row = [&all](size_t i) { return vector_as_numbers(all[i].values); };
        reply.set("prompt_eval_count", embedded_tokens(all));
        return reply.set("embeddings", JsonText::lazy_list(all.size(), row));
      });
}

std::unique_ptr<Responder> ollama_embeddings(const Call& call) {
  ollama::keep_alive(call);
  EmbeddingRequest request = embedding_settings(call, /*truncate=*/false, /*normalize=*/false);
  require_pooling(request);
  const std::string text(call.body["prompt"].text_or(""));
  if (!text.empty()) request.inputs.emplace_back(text);
  check_ollama_context(call, request);
  return run_embedding(call, std::move(request), [](const Embeddings& all) {
    const JsonText vector = all.empty() ? JsonText::list() : vector_as_numbers(all[0].values);
    return JsonText::object({{"embedding", vector}});
  });
}

std::unique_ptr<Responder> rerank(const Call& call) {
  const Field& body = call.body;
  refuse_unsupported(body, kRerankApi);
  RerankRequest request{.query = std::string(body["query"].text()),
                        .truncate = body["truncate"].flag_or(call.truncates_inputs)};
  const Field documents = body.either("documents", "texts");
  check_input_count(documents.required());
  // The query is read once with each document.
  if (request.query.size() * documents.size() > kMaxTextBytes) {
    fail("a copy of the query for each of {} documents is over {} MiB; send fewer documents",
         documents.size(), kMaxTextBytes >> 20);
  }
  for (const Field& document : documents) {
    if (document.is_object()) refuse_unsupported(document, kRerankApi);
    request.documents.emplace_back((document.is_object() ? document["text"] : document).text());
  }

  const Field top_n = body["top_n"];
  if (top_n.whole_or(1) < 1) top_n.reject("at least 1");
  // Cohere's clients expect scores from 0 to 1.
  const bool is_coheres = call.request.path == "/v2/rerank";
  RankingForm form{.bare_list = !body["documents"],
                   .raw_scores = body["raw_scores"].flag_or(!is_coheres),
                   .top_n = static_cast<size_t>(top_n.whole_or(kMaxEmbeddingInputs)),
                   .model = call.model_name};
  if (body.either("return_documents", "return_text").flag_or(false)) {
    form.documents = request.documents;
  }
  const size_t scores = request.documents.size();
  return std::make_unique<EmbeddingResponder>(
      call, call.rerank(std::move(request)), scores, kUnscaled,
      [form = std::move(form)](const Embeddings& logits) { return write_ranking(form, logits); });
}

}  // namespace suri::server
