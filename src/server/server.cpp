#include "server/server.h"

#include <set>
#include <utility>

#include "base/error.h"
#include "base/os/path.h"
#include "server/page/page.h"
#include "server/request_log.h"

namespace suri::server {
namespace {

bool asks_for_page(const HttpRequest& request) {
  return request.method == "GET" && request.path == "/";
}

/// A browser's question, which never carries a key, of whether a page may send a request.
bool is_preflight(const HttpRequest& request) { return request.method == "OPTIONS"; }

Field read_body(const Endpoint& endpoint, const HttpRequest& request) {
  const bool optional = endpoint.kind == RouteKind::status && request.body.empty();
  return request.method == "GET" || optional || endpoint.takes_list ? Field()
                                                                    : Field::parse(request.body);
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
  std::optional<ResponsePart> ping() override { return responder_->ping(); }

  std::string failure_event(std::string_view message) override {
    return responder_->failure_event(message);
  }

  size_t held_bytes() const override { return responder_->held_bytes(); }

 private:
  std::shared_ptr<void> kept_;
  std::unique_ptr<Responder> responder_;
};

}  // namespace

/// What a request holds from its arrival until its response ends.
struct Server::Admission {
  Admission(const HttpRequest& request, std::string key, Allowances& queue)
      : record(request.record), client(std::move(key)), place(queue.of(client)) {}

  std::shared_ptr<RequestRecord> record;
  std::string client;
  Allowance::Share place;
  Request defaults;
  std::optional<Job> job;
  std::optional<ModelPool::Lease> lease;
};

Server::Server(const ServerOptions& options, RequestDefaults defaults, const ModelHost& host,
               const Note& log)
    : access_(options),
      defaults_(std::move(defaults)),
      has_page_(options.page),
      model_folder_(options.model_folder),
      pooling_(options.pooling),
      truncates_inputs_(options.truncates_inputs),
      several_clients_(std::set(options.api_keys.begin(), options.api_keys.end()).size() > 1),
      queue_(options.max_queue, several_clients_),
      host_(host),
      catalog_(host.note, {[this](const ServedModel& model) { return pool_.can_run(model); },
                           [this](const ServedModel& model) { pool_.retire(model); }}),
      pool_(host, options.pool),
      http_({options.host, options.port, std::chrono::seconds(options.idle_seconds),
             std::chrono::seconds(options.drain_seconds), several_clients_,
             std::chrono::ceil<std::chrono::milliseconds>(
                 std::chrono::duration<double>(options.ping_seconds)),
             options.avoids_busy_port},
            {[this](const HttpRequest& request, std::string& headers) {
               return screen(request, headers);
             },
             [this](const HttpRequest& request, const Wake& wake) { return handle(request, wake); },
             [log, is_on = options.logs_requests](const RequestRecord& record) {
               if (is_on) log_request(record, log);
             }}) {
  if (options.manages_models) catalog_.allow_management();
  if (!http_.on_loopback() && !access_.has_keys()) {
    host_.note(
        format("suri: warning: anyone who can reach {} can use this server; set --api-key", url()));
  }
}

void Server::open(const std::vector<ModelSource>& sources, const LoadOptions& options) {
  if (sources.size() != 1 && (!options.projector.empty() || !options.adapters.empty())) {
    fail("{} suits one model, so it needs a server with exactly one -m",
         options.adapters.empty() ? "the projector of --mmproj" : "an adapter of --lora");
  }
  const CancelScope scope([this] { return stopping(); });
  const Progress progress = [this](std::string_view task, uint64_t done, uint64_t total) {
    CancelScope::check();
    host_.progress(task, done, total);
  };
  LoadOptions settled = with_local_sources(options, progress);
  settled.overrides_are_shared = sources.size() != 1;
  if (sources.size() == 1) {
    auto [served, model] = catalog_.open_lone(sources.front(), settled, progress, host_.load);
    pool_.adopt(served, std::move(model));
  } else if (sources.empty()) {
    catalog_.open_cache(settled, model_folder_);
  } else {
    catalog_.open_sources(sources, settled, progress);
  }
}

void Server::run(const std::function<void()>& when_ready) {
  ready_ = true;
  when_ready();
  http_.wait();
}

Screening Server::screen(const HttpRequest& request, std::string& headers) const {
  access_.check_host(request);
  headers = access_.check_origin(request);
  const Endpoint* endpoint = find_endpoint(request);
  const bool open = endpoint != nullptr ? endpoint->kind <= RouteKind::open
                                        : asks_for_page(request) || is_preflight(request);
  if (!open) access_.check_key(request);
  return {access_.client(request), !open && endpoint != nullptr && request.method != "GET"};
}

std::unique_ptr<Responder> Server::handle(const HttpRequest& request, const Wake& wake) {
  if (is_preflight(request)) return respond({.content_type = "text/plain"});
  if (has_page_ && asks_for_page(request)) {
    return respond({.data = std::string(chat_page()),
                    .content_type = "text/html; charset=utf-8",
                    .headers = "Content-Security-Policy: " + std::string(chat_page_policy()) +
                               "\r\nReferrer-Policy: no-referrer\r\n"});
  }
  // Ollama's command does nothing until this has succeeded.
  if (asks_for_page(request) && request.header("user-agent").starts_with("ollama/"))
    return respond({.content_type = "text/plain"});
  const Endpoint* endpoint = find_endpoint(request);
  if (endpoint == nullptr) {
    throw HttpError(404, "there is no route " + request.method + " " + request.path);
  }
  if (!ready_) throw HttpError(503, "Loading model");
  // What a GET reports, health included, must hold for the files as they are now.
  if (request.method == "GET") catalog_.refresh();
  if (endpoint->kind == RouteKind::health) {
    if (const std::optional<std::string> cause = catalog_.outage()) {
      throw HttpError(503, access_.admits(request) ? *cause : "no model can be loaded");
    }
  }
  return admit(*endpoint, request, wake);
}

std::unique_ptr<Responder> Server::admit(const Endpoint& endpoint, const HttpRequest& request,
                                         const Wake& wake) {
  const auto admission =
      std::make_shared<Admission>(request, access_.client(request).value_or(""), queue_);
  if (endpoint.queues() && !admission->place.try_resize(1)) {
    throw HttpError(
        503,
        format("the server is busy with {}{} requests, which is its --max-queue; try again shortly",
               several_clients_ ? "this key's part of " : "", queue_.limit()));
  }
  const Field body = read_body(endpoint, request);
  const std::string wanted = wanted_model(endpoint, request, body);
  if (endpoint.inquiry != nullptr) {
    auto responder = endpoint.inquiry({request, body, wanted, admission->client, defaults_, access_,
                                       catalog_, pool_, metrics_, jobs_, pulls_, wake});
    if (responder) return responder;
  }

  if (endpoint.generates()) {
    admission->job.emplace(jobs_, Claim(request, body), endpoint.kind == RouteKind::abortable,
                           wake);
  }
  return lease_model(endpoint, request, body, admission, wake);
}

std::unique_ptr<Responder> Server::lease_model(const Endpoint& endpoint, const HttpRequest& request,
                                               const Field& body,
                                               const std::shared_ptr<Admission>& admission,
                                               const Wake& wake) {
  std::optional<ModelPool::Lease>& lease = admission->lease;
  if (!lease || lease->outdated()) {
    lease.emplace(pool_, catalog_.find(wanted_model(endpoint, request, body), endpoint.purpose()),
                  !endpoint.queues(), wake);
  }
  if (lease->settled() && !lease->outdated())
    return start(endpoint, request, body, admission, wake);
  // A body takes many times more room once it is parsed, so it waits as text.
  return std::make_unique<Deferral>(
      [admission] { return admission->lease->settled(); },
      [this, &endpoint, waiting = request, admission, wake] {
        return lease_model(endpoint, waiting, read_body(endpoint, waiting), admission, wake);
      });
}

std::unique_ptr<Responder> Server::start(const Endpoint& endpoint, const HttpRequest& request,
                                         const Field& body, std::shared_ptr<Admission> admission,
                                         const Wake& wake) {
  ModelPool::Lease& lease = *admission->lease;
  admission->record->model = lease.served().name;
  Model& model = lease.model();
  if (endpoint.generates() && !model.can_generate()) {
    throw Error("this model is an encoder, and cannot generate text; use " +
                std::string(model.can_rerank() ? "/v1/rerank" : "/v1/embeddings"));
  }
  admission->defaults = defaults_(model.info());
  const std::string& client = admission->client;
  ImageReader images(model.vocabulary(), request.body.size());
  auto responder = endpoint.route(
      {request, body, images, client, model, admission->defaults, lease.served().name, pooling_,
       truncates_inputs_, metrics_, *admission->record, logprobs_in_flight_.of(client),
       prepared_bytes_.of(client), lease, admission->job ? &*admission->job : nullptr, wake});
  return std::make_unique<Keeper>(std::move(admission), std::move(responder));
}

}  // namespace suri::server
