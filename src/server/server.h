#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "server/http.h"
#include "suri/model.h"

namespace suri::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  int idle_seconds = 60;
};

/// Listens from the moment it is made, so that a port in use is found before a model is loaded.
/// Every route answers 503 until `run`.
class Server {
 public:
  /// `defaults` holds the settings of a request that names none.
  Server(const ServerOptions& options, Request defaults);

  const std::string& url() const { return http_.url(); }
  /// Whether SIGINT or SIGTERM has arrived.
  bool stopping() const { return http_.stopping(); }
  /// Serves `model` until one of those signals.
  void run(Model model);

 private:
  std::unique_ptr<Responder> handle(const HttpRequest& request, Wake wake);

  Request defaults_;
  std::optional<Model> model_;
  std::atomic<bool> ready_ = false;
  // Last, so that its threads start after, and end before, all that they use.
  HttpServer http_;
};

}  // namespace suri::server
