#include "server/protocols/endpoints.h"

#include <charconv>

#include "server/protocols/kobold.h"
#include "server/protocols/llama_protocol.h"
#include "server/protocols/lora.h"
#include "server/protocols/ollama.h"
#include "server/protocols/protocols.h"

namespace suri::server {
namespace {

using Kind = RouteKind;

constexpr Endpoint kEndpoints[] = {
    {"GET", "/health", Kind::health, nullptr, llama::health},
    {"GET", "/v1/health", Kind::health, nullptr, llama::health},
    {"GET", "/metrics", Kind::status, nullptr, llama::metrics},
    {"GET", "/props", Kind::light, llama::props},
    {"GET", "/slots", Kind::light, llama::slots},
    {"POST", "/slots/", Kind::status, nullptr, llama::refuse_slot_action},
    {"POST", "/tokenize", Kind::light, llama::tokenize},
    {"POST", "/detokenize", Kind::light, llama::detokenize},
    {"POST", "/completion", Kind::generates, llama::completion},
    {"POST", "/completions", Kind::generates, llama::completion},
    {"POST", "/infill", Kind::generates, llama::infill},
    {"POST", "/apply-template", Kind::light, apply_template},
    {"GET", "/lora-adapters", Kind::light, nullptr, llama::list_adapters},
    {"POST", "/lora-adapters", Kind::light, nullptr, llama::scale_adapters, /*takes_list=*/true},

    {"GET", "/v1/models", Kind::light, nullptr, openai_models},
    {"GET", "/v1/models/", Kind::light, nullptr, openai_model},
    {"GET", "/models", Kind::light, nullptr, openai_models},
    {"POST", "/v1/chat/completions", Kind::generates, openai_chat},
    {"POST", "/chat/completions", Kind::generates, openai_chat},
    {"POST", "/v1/completions", Kind::abortable, openai_completions},
    {"POST", "/v1/responses", Kind::generates, openai_responses},
    {"POST", "/responses", Kind::generates, openai_responses},
    {"POST", "/v1/messages", Kind::generates, anthropic_messages},
    {"POST", "/v1/messages/count_tokens", Kind::light, anthropic_count_tokens},

    {"POST", "/v1/embeddings", Kind::embeds, openai_embeddings},
    {"POST", "/embedding", Kind::embeds, llama_embedding},
    {"POST", "/embeddings", Kind::embeds, llama_embedding},
    {"POST", "/v1/rerank", Kind::ranks, rerank},
    {"POST", "/v2/rerank", Kind::ranks, rerank},
    {"POST", "/v1/reranking", Kind::ranks, rerank},
    {"POST", "/rerank", Kind::ranks, rerank},
    {"POST", "/reranking", Kind::ranks, rerank},

    // Kobold's clients learn from the open routes that they must ask their user for a key.
    {"GET", "/api/v1/info/version", Kind::open, nullptr, kobold::api_version},
    {"GET", "/api/extra/version", Kind::open, nullptr, kobold::features},
    {"GET", "/api/v1/model", Kind::open, nullptr, kobold::model_name},
    {"GET", "/api/v1/config/max_length", Kind::light, nullptr, kobold::max_length},
    {"GET", "/api/v1/config/max_context_length", Kind::light, nullptr, kobold::max_context},
    {"GET", "/api/extra/true_max_context_length", Kind::light, nullptr, kobold::max_context},
    {"GET", "/api/v1/config/soft_prompt", Kind::status, nullptr, kobold::soft_prompt},
    {"GET", "/api/v1/config/soft_prompts_list", Kind::status, nullptr, kobold::soft_prompts},
    {"GET", "/api/extra/perf", Kind::status, nullptr, kobold::performance},
    {"POST", "/api/v1/generate", Kind::abortable, kobold::generate},
    {"POST", "/api/extra/generate/stream", Kind::abortable, kobold::generate_stream},
    {"GET", "/api/extra/generate/check", Kind::status, nullptr, kobold::check},
    {"POST", "/api/extra/generate/check", Kind::status, nullptr, kobold::check},
    {"GET", "/api/extra/last_logprobs", Kind::status, nullptr, kobold::last_logprobs},
    {"POST", "/api/extra/last_logprobs", Kind::status, nullptr, kobold::last_logprobs},
    {"POST", "/api/extra/abort", Kind::status, nullptr, kobold::abort},
    {"POST", "/api/extra/tokencount", Kind::light, kobold::count_tokens},
    {"POST", "/api/extra/tokenize", Kind::light, kobold::count_tokens},
    {"POST", "/api/extra/detokenize", Kind::light, kobold::detokenize},
    {"POST", "/api/extra/embeddings", Kind::embeds, openai_embeddings},
    {"POST", "/api/extra/json_to_grammar", Kind::status, nullptr, kobold::refuse_conversion},

    {"GET", "/api/version", Kind::status, nullptr, ollama::version},
    {"GET", "/api/tags", Kind::light, nullptr, ollama::tags},
    {"GET", "/api/ps", Kind::status, nullptr, ollama::loaded},
    {"POST", "/api/show", Kind::light, nullptr, ollama::show},
    {"POST", "/api/generate", Kind::generates, ollama::generate, ollama::unload},
    {"POST", "/api/chat", Kind::generates, ollama::chat, ollama::unload},
    {"POST", "/api/embed", Kind::embeds, ollama_embed},
    {"POST", "/api/embeddings", Kind::embeds, ollama_embeddings},
    {"POST", "/api/pull", Kind::status, nullptr, ollama::pull},
    {"POST", "/api/push", Kind::status, nullptr, ollama::refuse_management},
    {"POST", "/api/create", Kind::status, nullptr, ollama::refuse_management},
    {"POST", "/api/copy", Kind::status, nullptr, ollama::refuse_management},
    {"DELETE", "/api/delete", Kind::status, nullptr, ollama::remove},
};

/// KoboldCpp's other spellings of a path.
std::string usual_spelling(std::string path) {
  if (!path.starts_with("/api/")) return path;
  constexpr std::string_view kLatest = "/api/latest/";
  if (path.starts_with(kLatest)) path.replace(0, kLatest.size(), "/api/v1/");
  if (path.ends_with('/')) path.pop_back();
  return path;
}

/// Reads the escapes of a part of a URL, in which a plus sign stands for `plus`.
std::string unescape_url(std::string_view text, char plus) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const char* digits = text.data() + i + 1;
    unsigned char byte = text[i] == '+' ? plus : text[i];
    if (unsigned char code = 0; text[i] == '%' && i + 2 < text.size() &&
                                std::from_chars(digits, digits + 2, code, 16).ptr == digits + 2) {
      byte = code;
      i += 2;
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

std::string query_value(const HttpRequest& request, const std::string& key) {
  const std::string query = '&' + request.query + '&';
  const size_t found = query.find('&' + key + '=');
  if (found == query.npos) return "";
  const size_t begin = found + key.size() + 2;
  return unescape_url(query.substr(begin, query.find('&', begin) - begin), ' ');
}

}  // namespace

Purpose Endpoint::purpose() const {
  if (kind == Kind::embeds) return Purpose::embedding;
  return kind == Kind::ranks ? Purpose::ranking : Purpose::text;
}

const Endpoint* find_endpoint(const HttpRequest& request) {
  const std::string path = usual_spelling(request.path);
  for (const Endpoint& endpoint : kEndpoints) {
    const bool matches =
        endpoint.path.ends_with('/') ? path.starts_with(endpoint.path) : path == endpoint.path;
    if (matches && endpoint.method == request.method) return &endpoint;
  }
  return nullptr;
}

std::string wanted_model(const Endpoint& endpoint, const HttpRequest& request, const Field& body) {
  if (endpoint.path.ends_with('/')) {
    return unescape_url(request.path.substr(endpoint.path.size()), '+');
  }
  Field name = body["model"];
  // Ollama's own command sends both of these, and leaves one empty.
  const bool takes_name = endpoint.path == "/api/show" || endpoint.path == "/api/pull" ||
                          endpoint.path == "/api/delete";
  if (name.is_blank() && takes_name) name = body["name"];
  // Settings forms send all sorts of things for a blank.
  if (name.is_blank() || name.is_false()) return query_value(request, "model");
  return std::string(name.text());
}

}  // namespace suri::server
