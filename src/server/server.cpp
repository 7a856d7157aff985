#include "server/server.h"

#include <cstdio>
#include <utility>

#include "server/concat.h"
#include "server/page.h"

namespace suri::server {
namespace {

bool asks_for_page(const HttpRequest& request) {
  return request.method == "GET" && request.path == "/";
}

/// A browser's question, which never carries a key, of whether a page may send a request.
bool is_preflight(const HttpRequest& request) { return request.method == "OPTIONS"; }

Field read_body(const Endpoint& endpoint, const HttpRequest& request) {
  const bool optional = endpoint.kind == RouteKind::status && request.body.empty();
  return request.method != "POST" || optional ? Field() : Field::parse(request.body);
}

/// Stands in for a request until it is `ready`, and then has a worker go on with it.
class Deferral final : public Responder {
 public:
  Deferral(std::function<bool()> ready, Preparation next)
      : ready_(std::move(ready)), next_(std::move(next)) {}

  Preparation successor() override { return ready_() ? std::move(next_) : nullptr; }
  std::optional<ResponsePart> poll() override { return std::nullopt; }

 private:
  std::function<bool()> ready_;
  Preparation next_;
};

/// Keeps what a route's responder depends on for as long as that lives.
class Keeper final : public Responder {
 public:
  Keeper(std::shared_ptr<void> kept, std::unique_ptr<Responder> responder)
      : kept_(std::move(kept)), responder_(std::move(responder)) {}

  std::optional<ResponsePart> poll() override { return responder_->poll(); }

  std::string failure_event(std::string_view message) override {
    return responder_->failure_event(message);
  }

 private:
  std::shared_ptr<void> kept_;
  std::unique_ptr<Responder> responder_;
};

}  // namespace

/// What a request holds from its arrival until its response ends.
struct Server::Admission {
  explicit Admission(Allowance& queue) : place(queue) {}

  Allowance::Share place;
  std::string client;
  Request defaults;
  std::optional<Job> job;
  std::optional<ModelPool::Lease> lease;
};

Server::Server(const ServerOptions& options, RequestDefaults defaults, const ModelHost& host)
    : access_(options),
      defaults_(std::move(defaults)),
      has_page_(options.page),
      pooling_(options.pooling),
      queue_(options.max_queue),
      host_(host),
      catalog_(host.note),
      pool_(host),
      http_({options.host, options.port, std::chrono::seconds(options.idle_seconds),
             std::chrono::seconds(options.drain_seconds)},
            {[this](const HttpRequest& request, std::string& headers) { screen(request, headers); },
             [this](const HttpRequest& request, const Wake& wake) {
               return handle(request, wake);
             }}) {
  if (!http_.on_loopback() && !access_.has_keys()) {
    std::fprintf(stderr,
                 "suri: warning: anyone who can reach %s can use this server; set --api-key\n",
                 url().c_str());
  }
}

void Server::open(const std::vector<ModelSource>& sources, const LoadOptions& options) {
  const Progress progress = [this](std::string_view task, uint64_t done, uint64_t total) {
    if (stopping()) throw Error("stopped");
    host_.progress(task, done, total);
  };
  const LoadOptions settled = with_local_draft(options, progress);
  if (sources.size() == 1) {
    LoadOptions first = settled;
    first.progress = progress;
    Model model = host_.load(sources.front().source, first);
    const ModelHandle served = catalog_.open_loaded(model, sources.front().alias, settled);
    pool_.adopt(served, std::move(model));
  } else if (sources.empty()) {
    catalog_.open_cache(settled);
  } else {
    catalog_.open_sources(sources, settled, progress);
  }
}

void Server::run() {
  ready_ = true;
  http_.wait();
}

void Server::screen(const HttpRequest& request, std::string& headers) const {
  access_.check_host(request);
  headers = access_.check_origin(request);
  const Endpoint* endpoint = find_endpoint(request);
  const bool open = endpoint != nullptr ? endpoint->kind <= RouteKind::open
                                        : asks_for_page(request) || is_preflight(request);
  if (!open) access_.check_key(request);
}

std::unique_ptr<Responder> Server::handle(const HttpRequest& request, const Wake& wake) {
  if (is_preflight(request)) return respond({.content_type = "text/plain"});
  if (has_page_ && asks_for_page(request)) {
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
  // A request with no body is still on the I/O thread.
  const bool asks_catalog = endpoint->kind == RouteKind::light || endpoint->kind == RouteKind::open;
  if (request.body.empty() && asks_catalog && catalog_.reads_files()) {
    return std::make_unique<Deferral>([] { return true; },
                                      [=, this] { return admit(*endpoint, request, wake); });
  }
  return admit(*endpoint, request, wake);
}

std::unique_ptr<Responder> Server::admit(const Endpoint& endpoint, const HttpRequest& request,
                                         const Wake& wake) {
  const auto admission = std::make_shared<Admission>(queue_);
  if (endpoint.queues() && !admission->place.try_resize(1)) {
    throw HttpError(503, concat("the server is busy with ", queue_.limit(),
                                " requests, which is its --max-queue; try again shortly"));
  }
  admission->client = access_.client(request).value_or("");
  const Field body = read_body(endpoint, request);
  const std::string wanted = wanted_model(endpoint, request, body);
  if (endpoint.inquiry != nullptr) {
    auto responder = endpoint.inquiry({request, body, wanted, admission->client, defaults_, access_,
                                       catalog_, pool_, metrics_, jobs_});
    if (responder) return responder;
  }

  const ModelHandle served = catalog_.find(wanted, endpoint.purpose());
  if (endpoint.generates()) {
    admission->job.emplace(jobs_, Claim(request, body), endpoint.kind == RouteKind::abortable,
                           wake);
  }
  admission->lease.emplace(pool_, served, !endpoint.queues(), wake);
  if (admission->lease->settled()) return start(endpoint, request, body, admission, wake);
  // A body takes many times more room once it is parsed, so it waits as text.
  return std::make_unique<Deferral>([admission] { return admission->lease->settled(); },
                                    [this, &endpoint, request, admission, wake] {
                                      return start(endpoint, request, read_body(endpoint, request),
                                                   admission, wake);
                                    });
}

std::unique_ptr<Responder> Server::start(const Endpoint& endpoint, const HttpRequest& request,
                                         const Field& body, std::shared_ptr<Admission> admission,
                                         const Wake& wake) {
  ModelPool::Lease& lease = *admission->lease;
  Model& model = lease.model();
  if (endpoint.generates() && !model.can_generate()) {
    throw Error("this model is an encoder, and cannot generate text; use " +
                std::string(model.can_rerank() ? "/v1/rerank" : "/v1/embeddings"));
  }
  admission->defaults = defaults_(model.info());
  auto responder =
      endpoint.route({request, body, admission->client, model, admission->defaults,
                      lease.served().name, pooling_, metrics_, logprobs_in_flight_, prepared_bytes_,
                      lease, admission->job ? &*admission->job : nullptr, wake});
  return std::make_unique<Keeper>(std::move(admission), std::move(responder));
}

}  // namespace suri::server
