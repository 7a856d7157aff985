#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/request_record.h"
#include "suri/error.h"

namespace suri::server {

/// Room for a few photographs in base64.
constexpr size_t kMaxBodyBytes = size_t{64} << 20;
/// For all of a body but its images, which take far less memory to prepare than text does.
constexpr size_t kMaxTextBytes = size_t{16} << 20;
constexpr size_t kMaxHeaderBytes = size_t{32} << 10;
/// A body or a reply up to this size does not count against `kMaxBytesInFlight`, so that large ones
/// cannot keep it out.
constexpr size_t kSmallBodyBytes = size_t{64} << 10;
/// For the large bodies of all requests in progress, and the replies that wait to be read.
constexpr size_t kMaxBytesInFlight = size_t{256} << 20;
constexpr size_t kMaxConnections = 4096;

struct HttpRequest {
  /// HEAD arrives as GET.
  std::string method;
  /// Without the query.
  std::string path;
  /// What follows the question mark, still escaped.
  std::string query;
  std::string body;
  /// By name, in lower case.
  std::map<std::string, std::string, std::less<>> headers;
  std::string client_address;
  /// Whether the server listens on a loopback address only.
  bool on_loopback = false;
  /// It goes to `Service::log` once nobody has it any more.
  std::shared_ptr<RequestRecord> record;

  /// Empty if it is absent.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

/// A whole response, or one part of an event stream or of a long response.
struct ResponsePart {
  std::string data;
  /// The first part decides all but `data` and `last`.
  int status = 200;
  bool event_stream = false;
  bool last = true;
  /// Makes it a stream of JSON objects, one a line, in place of server-sent events.
  bool json_lines = false;
  std::string_view content_type = "application/json; charset=utf-8";
  /// More header lines, each ending in CRLF.
  std::string headers;
};

class Responder;

/// Work that is too slow for the I/O thread. What it throws becomes the response: see `refusal`. It
/// runs in a `CancelScope` that fires when the client leaves or the time for draining ends.
using Preparation = std::function<std::unique_ptr<Responder>()>;

/// Produces one response. It is destroyed as soon as the client leaves.
class Responder {
 public:
  virtual ~Responder() = default;
  /// Asked before each `poll`. A responder that only stands in while a request waits returns, when
  /// the wait is over, what a worker must run to make the next one.
  virtual Preparation successor() { return nullptr; }
  /// The next part, if it is ready. It runs on the I/O thread, and only once the previous part is
  /// sent, so nothing piles up here for a slow client.
  virtual std::optional<ResponsePart> poll() = 0;
  /// A part that says nothing, for a stream that has long been silent. It is asked for only when
  /// `poll` has nothing. It commits the response to its status, so a responder that may still
  /// refuse its request has none.
  virtual std::optional<ResponsePart> ping() { return std::nullopt; }
  /// What would end the event stream here with an error, in place of all further parts. Empty if
  /// this is no stream, or is in the middle of an event.
  virtual std::string failure_event(std::string_view /*message*/) { return {}; }
  /// About how much memory it keeps, or has on order, for the parts to come. It is asked after each
  /// `poll`.
  virtual size_t held_bytes() const { return 0; }
};

/// A responder whose whole response is ready.
std::unique_ptr<Responder> respond(ResponsePart whole);

/// Asks for another `Responder::poll`. It returns at once, on any thread, while the responder
/// lives.
using Wake = std::function<void()>;

/// What a request's header tells.
struct Screening {
  /// See `Access::client`.
  std::optional<std::string> client;
  /// If not, any body is dropped as it comes.
  bool needs_body = false;
};

/// What `screen` or `handle` throws becomes the response: see `refusal`.
struct Service {
  /// Sees each request before its body is read, and adds the header lines that every response to
  /// it must have.
  std::function<Screening(const HttpRequest&, std::string& headers)> screen;
  /// Runs as a `Preparation`.
  std::function<std::unique_ptr<Responder>(const HttpRequest&, Wake)> handle;
  /// It may be empty. It is called from any thread, and must neither wait nor throw.
  std::function<void(const RequestRecord&)> log;
};

class HttpError : public Error {
 public:
  HttpError(int status, const std::string& message) : Error(message), status_(status) {}
  int status() const { return status_; }

 private:
  int status_;
};

struct HttpOptions {
  std::string host;
  /// Zero takes any free port.
  int port = 0;
  /// A connection ends when the client sends or accepts nothing for this long while it is its turn.
  std::chrono::seconds idle_time;
  /// How long responses in progress get after a first signal.
  std::chrono::seconds drain_time;
  /// Whether there are several keys, of which none may take all the connections or bytes.
  bool several_clients = false;
  /// The silence after which a stream gets a `Responder::ping`. Unless it is positive, none does.
  std::chrono::milliseconds ping_time{};
  /// Whether to take another port if that one is busy.
  bool avoids_busy_port = false;
};

namespace transport {
class Listener;
}

/// Serves HTTP/1.1 on a thread of its own, until SIGINT, SIGTERM or its destruction.
class HttpServer {
 public:
  /// Throws if the address cannot be used.
  HttpServer(const HttpOptions& options, Service service);
  ~HttpServer();

  const std::string& url() const;
  bool on_loopback() const;
  bool stopping() const;
  /// Returns once a signal has arrived and every responder is destroyed.
  void wait();

 private:
  std::unique_ptr<transport::Listener> listener_;
};

}  // namespace suri::server
