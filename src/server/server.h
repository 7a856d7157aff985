#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/protocols/endpoints.h"

namespace suri::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  /// Whether to take another port if that one is busy.
  bool avoids_busy_port = false;
  int idle_seconds = 60;
  /// If there are any, a request must carry one of them.
  std::vector<std::string> api_keys;
  /// Whether pages from loopback, and apps that are built on a browser, may call the server.
  bool allows_local_apps = true;
  /// Other origins whose pages may, such as "https://app.example", or "*".
  std::vector<std::string> allowed_origins;
  /// Names that the Host header may hold besides those of loopback, or "*".
  std::vector<std::string> allowed_hosts;
  /// In place of the model's own.
  std::optional<Pooling> pooling;
  /// Whether an input to embed or rank is cut to the context, unless its request says otherwise.
  bool truncates_inputs = false;
  /// The most requests that may be running or waiting for the model; at least 1.
  int max_queue = 1024;
  /// How long requests in progress get to finish after SIGINT or SIGTERM.
  int drain_seconds = 30;
  /// A stream that is silent this long gets a ping. Unless it is positive, none does.
  double ping_seconds = 15;
  /// Whether `/` is the chat page.
  bool page = true;
  /// A server that offers the cache offers the models in this folder too, and first.
  ModelFolder model_folder;
  /// Whether requests may add models to the cache that it offers, and delete them.
  bool manages_models = false;
  PoolLimits pool;
  bool logs_requests = true;
};

/// Listens from the moment it is made, so that a port in use is found before a model is loaded.
/// Every route but the chat page answers 503 until `run`.
class Server {
 public:
  /// `log` gets a line for each request, from any thread, and must not wait for a reader.
  Server(const ServerOptions& options, RequestDefaults defaults, const ModelHost& host,
         const Note& log);

  const std::string& url() const { return http_.url(); }
  /// Whether SIGINT or SIGTERM has arrived.
  bool stopping() const { return http_.stopping(); }
  /// Finds the models to serve, which with no `sources` are those in the cache. A lone source is
  /// loaded now, and any other when a request first needs it.
  void open(const std::vector<ModelSource>& sources, const LoadOptions& options);
  /// Serves until one of those signals, and the end of the requests then in progress. It
  /// calls `when_ready` first.
  void run(const std::function<void()>& when_ready);

 private:
  struct Admission;

  Screening screen(const HttpRequest& request, std::string& headers) const;
  std::unique_ptr<Responder> handle(const HttpRequest& request, const Wake& wake);
  /// Answers, or gives the request a place and goes on to its model.
  std::unique_ptr<Responder> admit(const Endpoint& endpoint, const HttpRequest& request,
                                   const Wake& wake);
  /// Starts the route now, or once its model is loaded.
  std::unique_ptr<Responder> lease_model(const Endpoint& endpoint, const HttpRequest& request,
                                         const Field& body,
                                         const std::shared_ptr<Admission>& admission,
                                         const Wake& wake);
  std::unique_ptr<Responder> start(const Endpoint& endpoint, const HttpRequest& request,
                                   const Field& body, std::shared_ptr<Admission> admission,
                                   const Wake& wake);

  Access access_;
  RequestDefaults defaults_;
  bool has_page_;
  ModelFolder model_folder_;
  std::optional<Pooling> pooling_;
  bool truncates_inputs_;
  Metrics metrics_;
  bool several_clients_;
  Allowances queue_;
  Allowances logprobs_in_flight_{kMaxLogprobsInFlight, several_clients_};
  Allowances prepared_bytes_{kMaxPreparedBytes, several_clients_};
  Jobs jobs_;
  ModelHost host_;
  ModelCatalog catalog_;
  ModelPool pool_;
  Pulls pulls_;
  std::atomic<bool> ready_ = false;
  // Last, so that its threads start after, and end before, all that they use.
  HttpServer http_;
};

}  // namespace suri::server
