// The only file that includes Boost, which is slow to compile.
#include "server/http.h"

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <csignal>
#include <cstdio>
#include <thread>
#include <unordered_set>
#include <utility>

#include "server/error_body.h"

namespace suri::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

// Parsing and tokenizing this much takes about a millisecond, which running streams can spare.
constexpr size_t kMaxInlineBodyBytes = 8192;
constexpr size_t kReadBytes = 16384;
constexpr size_t kWorkerThreads = 2;
constexpr std::chrono::seconds kLingerTime{5};
constexpr std::chrono::milliseconds kAcceptRetryTime{100};

class ReadyResponder final : public Responder {
 public:
  explicit ReadyResponder(ResponsePart whole) : whole_(std::move(whole)) {}
  std::optional<ResponsePart> poll() override { return std::move(whole_); }

 private:
  ResponsePart whole_;
};

std::unique_ptr<Responder> respond_error(int status, std::string_view message) {
  return respond({.data = error_body(status, message), .status = status});
}

class Connection;

struct Shared {
  Handler handler;
  std::chrono::seconds idle_time;
  std::unordered_set<Connection*> connections;
  asio::io_context io{1};
  asio::thread_pool workers{kWorkerThreads};
};

/// Reads a request, writes its response, and repeats. Its pending operations own it. Everything but
/// `handle` runs on the I/O thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& shared, tcp::socket socket)
      : shared_(shared), socket_(std::move(socket)), timer_(shared.io) {}

  ~Connection() { shared_.connections.erase(this); }

  void start() {
    shared_.connections.insert(this);
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    socket_.non_blocking(true, ignored);
    begin_request();
  }

  void close() {
    closed_ = true;
    responder_.reset();
    error_code ignored;
    socket_.close(ignored);
    timer_.cancel();
    shared_.connections.erase(this);
  }

 private:
  using Step = void (Connection::*)();

  /// What starts afresh with each request.
  struct Exchange {
    bool timed_out = false;
    bool continue_sent = false;
    bool keep_alive = false;
    bool chunked = false;
    bool head_only = false;
    bool header_sent = false;
    bool writing = false;
  };

  void begin_request() {
    exchange_ = {};
    parser_.emplace();
    parser_->body_limit(kMaxBodyBytes);
    parser_->header_limit(kMaxHeaderBytes);
    read();
  }

  void read() {
    after(shared_.idle_time, &Connection::time_out);
    http::async_read_some(
        socket_, input_, *parser_,
        [self = shared_from_this()](error_code error, size_t /*bytes*/) { self->on_read(error); });
  }

  void time_out() {
    if (!parser_->got_some()) return close();
    exchange_.timed_out = true;
    cancel_socket_operations();
  }

  void on_read(error_code error) {
    if (closed_) return;
    stop_timer();
    if (exchange_.timed_out) return refuse(408, "the request did not arrive in time");
    if (error == http::error::body_limit) {
      return refuse(413, "the body is over " + std::to_string(kMaxBodyBytes >> 20) + " MiB");
    }
    if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      return refuse(431, "the header is over " + std::to_string(kMaxHeaderBytes >> 10) + " KiB");
    }
    if (error && !parser_->got_some()) return close();
    if (error) return refuse(400, "the request is not valid HTTP: " + error.message());
    if (parser_->is_done()) return dispatch();
    if (!exchange_.continue_sent &&
        boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
      exchange_.continue_sent = true;
      return write("HTTP/1.1 100 Continue\r\n\r\n", &Connection::read);
    }
    read();
  }

  void refuse(int status, std::string_view message) { adopt(respond_error(status, message)); }

  void dispatch() {
    auto message = parser_->release();
    exchange_.chunked = message.version() >= 11;
    exchange_.keep_alive = exchange_.chunked && message.keep_alive();
    exchange_.head_only = message.method() == http::verb::head;
    const std::string target(message.target());
    HttpRequest request{exchange_.head_only ? "GET" : std::string(message.method_string()),
                        target.substr(0, target.find('?')), std::move(message.body())};
    watch_for_disconnect();
    if (request.body.size() <= kMaxInlineBodyBytes) return adopt(handle(request));

    asio::post(shared_.workers, [self = shared_from_this(), request = std::move(request),
                                 running = asio::make_work_guard(shared_.io)]() mutable {
      auto responder = self->closed_ ? nullptr : self->handle(request);
      asio::post(running.get_executor(),
                 [self = std::move(self), responder = std::move(responder)]() mutable {
                   self->adopt(std::move(responder));
                 });
    });
  }

  std::unique_ptr<Responder> handle(const HttpRequest& request) {
    Wake wake = [&io = shared_.io, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const auto self = weak.lock()) self->pump();
      });
    };
    try {
      return shared_.handler(request, std::move(wake));
    } catch (const HttpError& error) {
      return respond_error(error.status(), error.what());
    } catch (const Error& error) {
      return respond_error(400, error.what());
    } catch (const std::exception& error) {
      return respond_error(500, error.what());
    }
  }

  void adopt(std::unique_ptr<Responder> responder) {
    if (closed_) return;
    responder_ = std::move(responder);
    pump();
  }

  /// Keeps a read pending during a response. What a pipelining client sends is kept for later.
  void watch_for_disconnect() {
    socket_.async_wait(tcp::socket::wait_read,
                       [self = shared_from_this(), response = responses_](error_code error) {
                         if (!error && response == self->responses_) self->on_readable();
                       });
  }

  void on_readable() {
    if (closed_) return;
    if (!read_available()) return close();
    if (input_.size() > kMaxHeaderBytes) {
      // The client is too far ahead: it gets this response, and must send the rest again.
      input_.clear();
      exchange_.keep_alive = false;
    }
    watch_for_disconnect();
  }

  /// False when the client has left.
  bool read_available() {
    error_code error;
    input_.commit(socket_.read_some(input_.prepare(kReadBytes), error));
    return !error || error == asio::error::would_block;
  }

  void pump() {
    if (!responder_ || exchange_.writing) return;
    std::optional<ResponsePart> part;
    try {
      part = responder_->poll();
    } catch (const std::exception& error) {
      return exchange_.header_sent ? close() : refuse(500, error.what());
    }
    if (!part) return;
    if (part->last) responder_.reset();
    write(frame(*part), part->last ? &Connection::end_response : &Connection::pump);
  }

  std::string header(const ResponsePart& part) const {
    std::string text = "HTTP/1.1 " + std::to_string(part.status) + " ";
    text += http::obsolete_reason(http::int_to_status(part.status));
    if (part.event_stream) {
      text += "\r\nContent-Type: text/event-stream\r\nCache-Control: no-cache";
      if (exchange_.chunked) text += "\r\nTransfer-Encoding: chunked";
    } else {
      text += "\r\nContent-Type: application/json; charset=utf-8\r\nContent-Length: ";
      text += std::to_string(part.data.size());
    }
    if (!exchange_.keep_alive) text += "\r\nConnection: close";
    return text + "\r\n\r\n";
  }

  std::string frame(const ResponsePart& part) {
    std::string bytes = std::exchange(exchange_.header_sent, true) ? "" : header(part);
    if (exchange_.head_only) return bytes;
    if (!part.event_stream || !exchange_.chunked) return bytes + part.data;
    if (!part.data.empty()) {
      char size[24];
      std::snprintf(size, sizeof size, "%zx\r\n", part.data.size());
      bytes += size + part.data + "\r\n";
    }
    if (part.last) bytes += "0\r\n\r\n";
    return bytes;
  }

  void write(std::string bytes, Step then) {
    exchange_.writing = true;
    output_ = std::move(bytes);
    write_from(0, then);
  }

  void write_from(size_t offset, Step then) {
    after(shared_.idle_time, &Connection::close);
    socket_.async_write_some(
        asio::buffer(output_) + offset,
        [self = shared_from_this(), offset, then](error_code error, size_t bytes) {
          if (error || self->closed_) return self->close();
          if (offset + bytes < self->output_.size()) return self->write_from(offset + bytes, then);
          self->stop_timer();
          std::string().swap(self->output_);
          self->exchange_.writing = false;
          (*self.*then)();
        });
  }

  void end_response() {
    ++responses_;
    cancel_socket_operations();
    if (exchange_.keep_alive) return begin_request();
    // Closing with input unread resets the connection, and the client could lose the response.
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    after(kLingerTime, &Connection::close);
    watch_for_disconnect();
  }

  void cancel_socket_operations() {
    error_code ignored;
    socket_.cancel(ignored);
  }

  void after(std::chrono::seconds delay, Step step) {
    timer_.expires_after(delay);
    timer_.async_wait([self = shared_from_this(), step](error_code error) {
      // A wait that has already completed cannot be cancelled, so the time is checked as well.
      const bool due = self->timer_.expiry() <= std::chrono::steady_clock::now();
      if (!error && due) (*self.*step)();
    });
  }

  void stop_timer() { timer_.expires_at(std::chrono::steady_clock::time_point::max()); }

  Shared& shared_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  boost::beast::flat_buffer input_{kMaxHeaderBytes + kReadBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  std::string output_;
  std::unique_ptr<Responder> responder_;
  Exchange exchange_;
  uint64_t responses_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const std::string& host, int port, std::chrono::seconds idle_time, Handler handler)
      : shared_{std::move(handler), idle_time} {
    listen(host, port);
    signals_.async_wait([this](error_code /*error*/, int /*signal*/) { stop(); });
    accept();
    thread_ = std::thread([this] { run(); });
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): a thread that cannot be stopped leaves no way on.
  ~Listener() {
    asio::post(shared_.io, [this] { stop(); });
    wait();
  }

  const std::string& url() const { return url_; }
  bool stopping() const { return stopping_; }

  void wait() {
    if (thread_.joinable()) thread_.join();
  }

 private:
  void listen(const std::string& host, int port) {
    try {
      const auto found = tcp::resolver(shared_.io).resolve(host, std::to_string(port));
      // A name such as localhost has both kinds of address, and more clients reach IPv4.
      tcp::endpoint endpoint = *found.begin();
      for (const auto& entry : found) {
        if (endpoint.address().is_v6()) endpoint = entry;
      }
      acceptor_.open(endpoint.protocol());
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      acceptor_.bind(endpoint);
      acceptor_.listen();
    } catch (const boost::system::system_error& error) {
      throw Error("cannot listen on " + host + ":" + std::to_string(port) + ": " +
                  error.code().message() + "; choose another --host or --port");
    }
    const tcp::endpoint bound = acceptor_.local_endpoint();
    const std::string address = bound.address().to_string();
    url_ = "http://" + (bound.address().is_v6() ? "[" + address + "]" : address) + ":" +
           std::to_string(bound.port());
  }

  void run() {
    while (!shared_.io.stopped()) {
      try {
        shared_.io.run();
      } catch (const std::exception& error) {
        // Memory ran out while serving one connection. The others carry on.
        std::fprintf(stderr, "suri: warning: a connection failed: %s\n", error.what());
      }
    }
  }

  void accept() {
    if (stopping_) return;
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (stopping_) return;
      if (error) {
        // Out of file descriptors, most likely: clients wait in the backlog until some are free.
        retry_.expires_after(kAcceptRetryTime);
        retry_.async_wait([this](error_code /*error*/) { accept(); });
        return;
      }
      accept();
      std::make_shared<Connection>(shared_, std::move(socket))->start();
    });
  }

  /// Ends every pending operation, and with the last of them the I/O thread.
  void stop() {
    stopping_ = true;
    error_code ignored;
    acceptor_.close(ignored);
    signals_.clear(ignored);
    signals_.cancel(ignored);
    while (!shared_.connections.empty()) (*shared_.connections.begin())->close();
  }

  Shared shared_;
  tcp::acceptor acceptor_{shared_.io};
  asio::steady_timer retry_{shared_.io};
  asio::signal_set signals_{shared_.io, SIGINT, SIGTERM};
  std::string url_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

std::unique_ptr<Responder> respond(ResponsePart whole) {
  return std::make_unique<ReadyResponder>(std::move(whole));
}

HttpServer::HttpServer(const std::string& host, int port, std::chrono::seconds idle_time,
                       Handler handler)
    : listener_(std::make_unique<Listener>(host, port, idle_time, std::move(handler))) {}

HttpServer::~HttpServer() = default;

const std::string& HttpServer::url() const { return listener_->url(); }

bool HttpServer::stopping() const { return listener_->stopping(); }

void HttpServer::wait() { listener_->wait(); }

}  // namespace suri::server
