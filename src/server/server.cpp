#include "server/server.h"

#include <cstdio>
#include <utility>

#include "server/llama_protocol.h"
#include "server/page.h"
#include "server/protocols.h"

namespace suri::server {
namespace {

enum class RouteKind {
  /// Anyone may call it, with no key.
  open,
  /// It runs no model.
  light,
  /// These two take a place in the queue.
  embeds,
  generates,
};

struct Endpoint {
  std::string_view method;
  /// Ending in "/", it matches every longer path.
  std::string_view path;
  RouteKind kind;
  Route route;
};

constexpr Endpoint kEndpoints[] = {
    {"GET", "/health", RouteKind::open, llama::health},
    {"GET", "/v1/health", RouteKind::open, llama::health},
    {"GET", "/props", RouteKind::light, llama::props},
    {"GET", "/slots", RouteKind::light, llama::slots},
    {"GET", "/metrics", RouteKind::light, llama::metrics},
    {"POST", "/tokenize", RouteKind::light, llama::tokenize},
    {"POST", "/detokenize", RouteKind::light, llama::detokenize},
    {"POST", "/completion", RouteKind::generates, llama::completion},
    {"POST", "/completions", RouteKind::generates, llama::completion},
    {"POST", "/infill", RouteKind::generates, llama::infill},
    {"POST", "/apply-template", RouteKind::light, apply_template},
    {"GET", "/v1/models", RouteKind::light, openai_models},
    {"GET", "/v1/models/", RouteKind::light, openai_models},
    {"GET", "/models", RouteKind::light, openai_models},
    {"POST", "/v1/chat/completions", RouteKind::generates, openai_chat},
    {"POST", "/chat/completions", RouteKind::generates, openai_chat},
    {"POST", "/v1/completions", RouteKind::generates, openai_completions},
    {"POST", "/v1/responses", RouteKind::generates, openai_responses},
    {"POST", "/responses", RouteKind::generates, openai_responses},
    {"POST", "/v1/messages", RouteKind::generates, anthropic_messages},
    {"POST", "/v1/messages/count_tokens", RouteKind::light, anthropic_count_tokens},
    {"POST", "/v1/embeddings", RouteKind::embeds, openai_embeddings},
    {"POST", "/embedding", RouteKind::embeds, llama_embedding},
    {"POST", "/embeddings", RouteKind::embeds, llama_embedding},
    {"POST", "/v1/rerank", RouteKind::embeds, rerank},
    {"POST", "/v1/reranking", RouteKind::embeds, rerank},
    {"POST", "/rerank", RouteKind::embeds, rerank},
    {"POST", "/reranking", RouteKind::embeds, rerank},
};

const Endpoint* find_endpoint(const HttpRequest& request) {
  for (const Endpoint& endpoint : kEndpoints) {
    const bool matches = endpoint.path.ends_with('/') ? request.path.starts_with(endpoint.path)
                                                      : request.path == endpoint.path;
    if (matches && endpoint.method == request.method) return &endpoint;
  }
  return nullptr;
}

bool asks_for_page(const HttpRequest& request) {
  return request.method == "GET" && request.path == "/";
}

/// A browser's question, which never carries a key, of whether a page may send a request.
bool is_preflight(const HttpRequest& request) { return request.method == "OPTIONS"; }

/// Holds a place in the queue for as long as a route's responder lives.
class QueuedResponder final : public Responder {
 public:
  QueuedResponder(Allowance& queue, Route route, const Call& call) : place_(queue) {
    if (!place_.try_resize(1)) {
      throw HttpError(503, "the server is busy with " + std::to_string(queue.limit()) +
                               " requests, which is its --max-queue; try again shortly");
    }
    responder_ = route(call);
  }

  std::optional<ResponsePart> poll() override { return responder_->poll(); }

  std::string failure_event(std::string_view message) override {
    return responder_->failure_event(message);
  }

 private:
  Allowance::Share place_;
  std::unique_ptr<Responder> responder_;
};

}  // namespace

Server::Server(const ServerOptions& options, Request defaults)
    : access_(options),
      defaults_(std::move(defaults)),
      model_name_(options.alias),
      pooling_(options.pooling),
      queue_(options.max_queue),
      http_({options.host, options.port, std::chrono::seconds(options.idle_seconds),
             std::chrono::seconds(options.drain_seconds)},
            {[this](const HttpRequest& request, std::string& headers) { screen(request, headers); },
             [this](const HttpRequest& request, Wake wake) {
               return handle(request, std::move(wake));
             }}) {
  if (!http_.on_loopback() && !access_.has_keys()) {
    std::fprintf(stderr,
                 "suri: warning: anyone who can reach %s can use this server; set --api-key\n",
                 url().c_str());
  }
}

void Server::run(Model model) {
  if (model_name_.empty()) model_name_ = model.info().path.stem().string();
  model_ = std::move(model);
  ready_ = true;
  http_.wait();
}

void Server::screen(const HttpRequest& request, std::string& headers) const {
  access_.check_host(request);
  headers = access_.check_origin(request);
  const Endpoint* endpoint = find_endpoint(request);
  const bool open = endpoint != nullptr ? endpoint->kind == RouteKind::open
                                        : asks_for_page(request) || is_preflight(request);
  if (!open) access_.check_key(request);
}

std::unique_ptr<Responder> Server::handle(const HttpRequest& request, Wake wake) {
  if (is_preflight(request)) return respond({.content_type = "text/plain"});
  if (asks_for_page(request)) {
    return respond({.data = std::string(chat_page()),
                    .content_type = "text/html; charset=utf-8",
                    .headers = "Content-Security-Policy: " + std::string(chat_page_policy()) +
                               "\r\nReferrer-Policy: no-referrer\r\n"});
  }
  const Endpoint* endpoint = find_endpoint(request);
  if (endpoint == nullptr) {
    throw HttpError(404, "there is no route " + request.method + " " + request.path);
  }
  if (!ready_) throw HttpError(503, "Loading model");
  if (endpoint->kind == RouteKind::generates && !model_->can_generate()) {
    throw Error("this model is an encoder, and cannot generate text; use " +
                std::string(model_->can_rerank() ? "/v1/rerank" : "/v1/embeddings"));
  }
  const Call call{request,  *model_,  defaults_,           model_name_,
                  pooling_, metrics_, logprobs_in_flight_, std::move(wake)};
  if (endpoint->kind < RouteKind::embeds) return endpoint->route(call);
  return std::make_unique<QueuedResponder>(queue_, endpoint->route, call);
}

}  // namespace suri::server
