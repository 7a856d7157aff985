#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "suri/error.h"

namespace suri::server {

constexpr size_t kMaxBodyBytes = size_t{16} << 20;
constexpr size_t kMaxHeaderBytes = size_t{32} << 10;

struct HttpRequest {
  /// HEAD arrives as GET.
  std::string method;
  /// Without the query.
  std::string path;
  std::string body;
};

/// A whole JSON response, or one part of an event stream.
struct ResponsePart {
  std::string data;
  /// The first part decides these two.
  int status = 200;
  bool event_stream = false;
  bool last = true;
};

/// Produces one response. It is destroyed as soon as the client leaves.
class Responder {
 public:
  virtual ~Responder() = default;
  /// The next part, if it is ready. It runs on the I/O thread, and only once the previous part is
  /// sent, so nothing piles up here for a slow client.
  virtual std::optional<ResponsePart> poll() = 0;
};

/// A responder whose whole response is ready.
std::unique_ptr<Responder> respond(ResponsePart whole);

/// Asks for another `Responder::poll`. It returns at once, on any thread, while the responder
/// lives.
using Wake = std::function<void()>;

/// Runs on the I/O thread for a small request, and on a worker for a large one. What it throws
/// becomes the response: an `HttpError`'s status, 400 for any other `Error`, otherwise 500.
using Handler = std::function<std::unique_ptr<Responder>(const HttpRequest&, Wake)>;

class HttpError : public Error {
 public:
  HttpError(int status, const std::string& message) : Error(message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

/// Serves HTTP/1.1 on a thread of its own, until SIGINT, SIGTERM or its destruction.
class HttpServer {
 public:
  /// Throws if the address cannot be used. Port zero takes any free port. A connection is closed
  /// when the client has sent or accepted nothing for `idle_time` while it is its turn.
  HttpServer(const std::string& host, int port, std::chrono::seconds idle_time, Handler handler);
  ~HttpServer();

  const std::string& url() const;
  bool stopping() const;
  /// Returns once a signal has arrived and every responder is destroyed.
  void wait();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace suri::server
