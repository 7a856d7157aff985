#include "server/server.h"

#include <utility>

#include "server/llama_protocol.h"

namespace suri::server {
namespace {

struct Endpoint {
  std::string_view method;
  std::string_view path;
  Route route;
};

constexpr Endpoint kEndpoints[] = {
    {"GET", "/health", llama::health},           {"POST", "/completion", llama::completion},
    {"POST", "/completions", llama::completion}, {"POST", "/tokenize", llama::tokenize},
    {"POST", "/detokenize", llama::detokenize},
};

Route find_route(const HttpRequest& request) {
  for (const Endpoint& endpoint : kEndpoints) {
    if (endpoint.method == request.method && endpoint.path == request.path) return endpoint.route;
  }
  throw HttpError(404, "there is no route " + request.method + " " + request.path);
}

}  // namespace

Server::Server(const ServerOptions& options, Request defaults)
    : defaults_(std::move(defaults)),
      model_name_(options.alias),
      pooling_(options.pooling),
      http_(options.host, options.port, std::chrono::seconds(options.idle_seconds),
            [this](const HttpRequest& request, Wake wake) {
              return handle(request, std::move(wake));
            }) {}

void Server::run(Model model) {
  if (model_name_.empty()) model_name_ = model.info().path.stem().string();
  model_ = std::move(model);
  ready_ = true;
  http_.wait();
}

std::unique_ptr<Responder> Server::handle(const HttpRequest& request, Wake wake) {
  const Route route = find_route(request);
  if (!ready_) throw HttpError(503, "Loading model");
  return route({request, *model_, defaults_, model_name_, pooling_, metrics_, logprobs_in_flight_,
                std::move(wake)});
}

}  // namespace suri::server
