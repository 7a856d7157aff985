#include <openssl/evp.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "server/concat.h"
#include "server/field.h"
#include "server/json_text.h"
#include "server/ollama.h"
#include "server/protocols.h"
#include "server/request_fields.h"

namespace suri::server {
namespace {

constexpr size_t kMaxEmbeddingInputs = 2048;
constexpr size_t kMaxEmbeddingNumbers = size_t{1} << 23;

using Embeddings = std::vector<Embedding>;

class EmbeddingResponder final : public Responder {
 public:
  using Write = std::function<JsonText(const Embeddings&)>;

  EmbeddingResponder(PendingEmbeddings pending, Write write)
      : pending_(std::move(pending)), write_(std::move(write)) {}

  std::optional<ResponsePart> poll() override {
    if (!reply_) {
      if (!pending_.ready()) return std::nullopt;
      embeddings_ = pending_.get();
      reply_.emplace(write_(embeddings_));
    }
    return ResponsePart{.data = reply_->next(), .last = reply_->done()};
  }

 private:
  PendingEmbeddings pending_;
  Write write_;
  Embeddings embeddings_;
  std::optional<JsonParts> reply_;
};

void check_input_count(const Field& list) {
  if (list.size() > kMaxEmbeddingInputs) {
    throw Error(concat("\"", list.path(), "\" has ", list.size(), " items, and the limit is ",
                       kMaxEmbeddingInputs, "; send them in several requests"));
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

/// All but the inputs.
EmbeddingRequest embedding_settings(const Call& call, const Field& body) {
  const Field dimensions = body["dimensions"];
  if (dimensions.whole_or(1) < 1) dimensions.reject("at least 1");
  return {.pooling = call.pooling.value_or(call.model.default_pooling()),
          .dimensions = dimensions.whole_or(0),
          .truncate = body["truncate"].flag_or(false)};
}

size_t vectors_for(const EmbeddingInput& input, const EmbeddingRequest& request,
                   const Model& model) {
  if (request.pooling != Pooling::none) return 1;
  const auto* text = std::get_if<std::string>(&input);
  const size_t tokens = text != nullptr
                            ? model.vocabulary().tokenize(*text, {.add_special = true}).size()
                            : std::get<std::vector<Token>>(input).size();
  return std::min<size_t>(tokens, model.memory().context);
}

std::unique_ptr<Responder> run_embedding(const Call& call, const EmbeddingRequest& request,
                                         EmbeddingResponder::Write write) {
  size_t vectors = 0;
  for (const EmbeddingInput& input : request.inputs) {
    vectors += vectors_for(input, request, call.model);
  }
  const int full_width = call.model.embedding_width();
  const int width = request.dimensions > 0 ? std::min(request.dimensions, full_width) : full_width;
  if (vectors * width > kMaxEmbeddingNumbers) {
    throw Error(concat("the reply would hold ", vectors, " vectors of ", width,
                       " numbers, and the limit is ", kMaxEmbeddingNumbers, " numbers; send less"));
  }
  return std::make_unique<EmbeddingResponder>(call.embed(request), std::move(write));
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
  const auto bytes = static_cast<int>(values.size_bytes());
  std::string text((bytes + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(values.data()), bytes);
  return text;
}

void require_pooling(const EmbeddingRequest& request) {
  if (request.pooling != Pooling::none) return;
  throw Error(
      "with no pooling there is a vector for each token, which only /embedding returns; start "
      "the server with --pooling mean, cls or last");
}

int64_t embedded_tokens(const Embeddings& embeddings) {
  int64_t tokens = 0;
  for (const Embedding& embedding : embeddings) tokens += embedding.tokens;
  return tokens;
}

JsonText embedding_usage(const Embeddings& embeddings) {
  const int64_t tokens = embedded_tokens(embeddings);
  return JsonText::object({{"prompt_tokens", tokens}, {"total_tokens", tokens}});
}

struct RankingForm {
  /// That of Text Embeddings Inference, instead of Jina's.
  bool bare_list;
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
    result.set(form.bare_list ? "score" : "relevance_score", score(index));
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
  EmbeddingRequest request = embedding_settings(call, body);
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

  return run_embedding(call, request, [base64, model = call.model_name](const Embeddings& all) {
    const auto encode = base64 ? vector_as_base64 : vector_as_numbers;
    const JsonText data = JsonText::lazy_list(all.size(), [&all, encode](size_t i) {
      return JsonText::object(
          {{"object", "embedding"}, {"index", i}, {"embedding", encode(all[i].values)}});
    });
    return JsonText::object(
        {{"object", "list"}, {"model", model}, {"usage", embedding_usage(all)}, {"data", data}});
  });
}

std::unique_ptr<Responder> llama_embedding(const Call& call) {
  const Field& body = call.body;
  EmbeddingRequest request = embedding_settings(call, body);
  const Field norm = body["embd_normalize"];
  if (norm.whole_or(2) != 2 && norm.whole_or(2) != -1) norm.reject("2 (unit length) or -1 (none)");
  request.normalize = norm.whole_or(2) == 2 && request.pooling != Pooling::none;
  for (const Field& input : embedding_inputs(body.either("content", "input"))) {
    if (input.is_text()) {
      request.inputs.emplace_back(std::string(input.text()));
    } else {
      request.inputs.emplace_back(
          read_tokens(input.json(), input.path(), call.model.vocabulary(), {.add_special = true}));
    }
  }

  return run_embedding(call, request, [](const Embeddings& all) {
    return JsonText::lazy_list(all.size(), [&all](size_t i) {
      return JsonText::object({{"index", i}, {"embedding", vector_rows(all[i])}});
    });
  });
}

std::unique_ptr<Responder> ollama_embed(const Call& call) {
  const Field& body = call.body;
  ollama::keep_alive(call);
  EmbeddingRequest request{.pooling = call.pooling.value_or(call.model.default_pooling()),
                           .dimensions = std::max(body["dimensions"].whole_or(0), 0),
                           .truncate = body["truncate"].flag_or(true)};
  require_pooling(request);
  // With no input the request only loads the model.
  const Field input = body["input"];
  if (input.is_list() ? input.size() > 0 : !input.text_or("").empty()) {
    for (const Field& item : embedding_inputs(input)) {
      request.inputs.emplace_back(std::string(item.text()));
    }
  }
  const std::string model = ollama::reply_name(body, call.model_name);
  return run_embedding(call, request, [model, &lease = call.lease](const Embeddings& all) {
    JsonText reply = JsonText::object({{"model", model}});
    ollama::add_durations(reply, lease);
    const auto row = [&all](size_t i) { return vector_as_numbers(all[i].values); };
    reply.set("prompt_eval_count", embedded_tokens(all));
    return reply.set("embeddings", JsonText::lazy_list(all.size(), row));
  });
}

std::unique_ptr<Responder> ollama_embeddings(const Call& call) {
  ollama::keep_alive(call);
  EmbeddingRequest request{.pooling = call.pooling.value_or(call.model.default_pooling()),
                           .normalize = false};
  require_pooling(request);
  const std::string text(call.body["prompt"].text_or(""));
  if (!text.empty()) request.inputs.emplace_back(text);
  return run_embedding(call, request, [](const Embeddings& all) {
    const JsonText vector = all.empty() ? JsonText::list() : vector_as_numbers(all[0].values);
    return JsonText::object({{"embedding", vector}});
  });
}

std::unique_ptr<Responder> rerank(const Call& call) {
  const Field& body = call.body;
  RerankRequest request{.query = std::string(body["query"].text()),
                        .truncate = body["truncate"].flag_or(false)};
  const Field documents = body.either("documents", "texts");
  check_input_count(documents.required());
  // The query is read once with each document.
  if (request.query.size() * documents.size() > kMaxBodyBytes) {
    throw Error(concat("a copy of the query for each of ", documents.size(), " documents is over ",
                       kMaxBodyBytes >> 20, " MiB; send fewer documents"));
  }
  for (const Field& document : documents) {
    request.documents.emplace_back((document.is_object() ? document["text"] : document).text());
  }

  const Field top_n = body["top_n"];
  if (top_n.whole_or(1) < 1) top_n.reject("at least 1");
  RankingForm form{.bare_list = !body["documents"],
                   .top_n = static_cast<size_t>(top_n.whole_or(kMaxEmbeddingInputs)),
                   .model = call.model_name};
  if (body.either("return_documents", "return_text").flag_or(false)) {
    form.documents = request.documents;
  }
  return std::make_unique<EmbeddingResponder>(
      call.rerank(request),
      [form = std::move(form)](const Embeddings& logits) { return write_ranking(form, logits); });
}

}  // namespace suri::server
