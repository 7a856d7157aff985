#pragma once

// Part of http.cpp, which alone includes this: Boost is slow to compile.

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cstdio>
#include <unordered_set>
#include <utility>

#include "server/allowance.h"
#include "server/error_body.h"
#include "server/http.h"
#include "server/letter_case.h"

namespace suri::server::transport {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Tcp = asio::ip::tcp;

/// Bodies up to this size have workers of their own and do not count against `kMaxBytesInFlight`,
/// so that large ones cannot keep them out.
constexpr size_t kSmallBodyBytes = size_t{64} << 10;
constexpr size_t kReadBytes = 16384;
constexpr size_t kWorkersForEachSize = 2;
/// A whole request has this many idle times to arrive, however steadily it trickles.
constexpr int kIdleTimesPerRequest = 5;
constexpr std::chrono::seconds kLingerTime{5};

class Connection;

struct Shared {
  Service service;
  std::chrono::seconds idle_time;
  bool on_loopback = false;
  std::unordered_set<Connection*> connections;
  /// Those of them that are open only to be told that there are too many.
  size_t turned_away = 0;
  std::function<void()> on_last_close;
  Allowance bytes_in_flight{kMaxBytesInFlight};
  asio::io_context io{1};
  asio::thread_pool small_workers{kWorkersForEachSize};
  asio::thread_pool large_workers{kWorkersForEachSize};
};

/// Reads a request, writes its response, and repeats. Its pending operations own it. Everything but
/// a `Preparation` runs on the I/O thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  /// One that is not `welcome` has its first request refused.
  Connection(Shared& shared, Tcp::socket socket, bool welcome)
      : shared_(shared),
        socket_(std::move(socket)),
        timer_(shared.io),
        bytes_(shared.bytes_in_flight),
        welcome_(welcome) {}

  ~Connection() { leave(); }

  void start() {
    shared_.connections.insert(this);
    shared_.turned_away += welcome_ ? 0 : 1;
    error_code ignored;
    socket_.set_option(Tcp::no_delay(true), ignored);
    socket_.non_blocking(true, ignored);
    client_address_ = socket_.remote_endpoint(ignored).address().to_string();
    begin_request();
  }

  void close() {
    closed_ = true;
    responder_.reset();
    error_code ignored;
    socket_.close(ignored);
    timer_.cancel();
    leave();
  }

  /// Closes now, or after the response that is in progress.
  void drain() {
    if (!exchange_.answering) return close();
    draining_ = true;
    exchange_.keep_alive = false;
  }

  /// Ends the response in progress with an error, if it is at a point where it can.
  void interrupt() {
    if (!responder_) return;
    const HttpError failure(503, "the server stopped before the reply was finished");
    if (!exchange_.header_sent) return refuse(failure);
    std::string event = responder_->failure_event(failure.what());
    if (!event.empty()) adopt(respond({.data = std::move(event)}));
  }

  /// Zero unless it is being served and nothing of its next request has come.
  Clock::duration idle_for(Clock::time_point now) const {
    const bool idle = welcome_ && parser_ && !parser_->got_some();
    return idle ? now - exchange_.began : Clock::duration::zero();
  }

 private:
  using Step = void (Connection::*)();

  /// What starts afresh with each request.
  struct Exchange {
    Clock::time_point began = Clock::now();
    /// From `Service::screen`.
    std::string headers;
    size_t body_bytes = 0;
    bool screened = false;
    bool timed_out = false;
    bool answering = false;
    bool keep_alive = false;
    bool chunked = false;
    bool head_only = false;
    bool header_sent = false;
    bool writing = false;
  };

  static size_t if_large(size_t bytes) { return bytes > kSmallBodyBytes ? bytes : 0; }

  void leave() {
    if (shared_.connections.erase(this) == 0) return;
    shared_.turned_away -= welcome_ ? 0 : 1;
    if (shared_.connections.empty() && shared_.on_last_close) shared_.on_last_close();
  }

  void begin_request() {
    exchange_ = {};
    request_ = {.abandoned = [this] { return closed_.load(); }};
    parser_.emplace();
    parser_->body_limit(kMaxBodyBytes);
    parser_->header_limit(kMaxHeaderBytes);
    read();
  }

  void read() {
    const Clock::duration patience = welcome_ ? shared_.idle_time : kLingerTime;
    const Clock::time_point deadline = exchange_.began + kIdleTimesPerRequest * patience;
    after(std::min(patience, deadline - Clock::now()), &Connection::time_out);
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
    if (error && !parser_->got_some()) return close();
    try {
      check_progress(error);
    } catch (const std::exception& failure) {
      return refuse(failure);
    }
    if (parser_->is_done()) return dispatch();
    input_.reserve(kReadBytes);
    if (request_.headers.erase("expect") > 0) {
      return write("HTTP/1.1 100 Continue\r\n\r\n", &Connection::read);
    }
    read();
  }

  /// Throws if what has come of the request is enough to refuse it.
  void check_progress(error_code error) {
    // A declared length that is too great fails the header, but only once all its fields are read.
    const bool has_header = parser_->is_header_done() || error == http::error::body_limit;
    if (has_header && !std::exchange(exchange_.screened, true)) {
      take_header();
      shared_.service.screen(request_, exchange_.headers);
    }
    if (!welcome_) throw HttpError(429, "the server has too many connections; try again shortly");
    if (exchange_.timed_out) throw HttpError(408, "the request did not arrive in time");
    if (error == http::error::body_limit) {
      throw HttpError(413, "the body is over " + std::to_string(kMaxBodyBytes >> 20) + " MiB");
    }
    if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      throw HttpError(431, "the header is over " + std::to_string(kMaxHeaderBytes >> 10) + " KiB");
    }
    if (error) throw HttpError(400, "the request is not valid HTTP: " + error.message());
    exchange_.body_bytes = if_large(parser_->get().body().size());
    if (!bytes_.try_resize(exchange_.body_bytes)) {
      throw HttpError(429, "large requests already hold the " +
                               std::to_string(kMaxBytesInFlight >> 20) +
                               " MiB that they may; try again shortly");
    }
  }

  void take_header() {
    const auto& message = parser_->get();
    exchange_.head_only = message.method() == http::verb::head;
    request_.method = exchange_.head_only ? "GET" : std::string(message.method_string());
    const std::string target(message.target());
    request_.path = target.substr(0, target.find('?'));
    request_.query = target.substr(std::min(request_.path.size() + 1, target.size()));
    request_.client_address = client_address_;
    request_.on_loopback = shared_.on_loopback;
    for (const auto& field : message) {
      request_.headers.emplace(ascii_lower(std::string(field.name_string())),
                               std::string(field.value()));
    }
  }

  void refuse(const std::exception& failure) {
    parser_.reset();
    exchange_.body_bytes = 0;
    exchange_.answering = true;
    adopt(respond(refusal(request_.path, failure)));
  }

  void dispatch() {
    auto message = parser_->release();
    parser_.reset();
    exchange_.answering = true;
    exchange_.chunked = message.version() >= 11;
    exchange_.keep_alive = exchange_.chunked && message.keep_alive();
    request_.body = std::move(message.body());
    watch_for_disconnect();
    Wake wake = [&io = shared_.io, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const auto self = weak.lock()) self->pump();
      });
    };
    const Preparation handle = [this, wake] { return shared_.service.handle(request_, wake); };
    if (request_.body.empty()) return adopt(prepare(handle));
    // Even a short body can hold a schema or a conversation that takes a while to prepare.
    prepare_on_worker(handle);
  }

  void prepare_on_worker(Preparation work) {
    asio::post(exchange_.body_bytes > 0 ? shared_.large_workers : shared_.small_workers,
               [self = shared_from_this(), work = std::move(work),
                running = asio::make_work_guard(shared_.io)]() mutable {
                 auto responder = self->closed_ ? nullptr : self->prepare(work);
                 // Whatever it holds must be let go while the server is sure to be running.
                 work = nullptr;
                 asio::post(running.get_executor(),
                            [self = std::move(self), responder = std::move(responder)]() mutable {
                              self->adopt(std::move(responder));
                            });
               });
  }

  std::unique_ptr<Responder> prepare(const Preparation& work) const {
    try {
      return work();
    } catch (const std::exception& failure) {
      return respond(refusal(request_.path, failure));
    }
  }

  void adopt(std::unique_ptr<Responder> responder) {
    if (closed_) return;
    std::string().swap(request_.body);
    responder_ = std::move(responder);
    pump();
  }

  /// Keeps a read pending during a response. What a pipelining client sends is kept for later.
  void watch_for_disconnect() {
    socket_.async_wait(Tcp::socket::wait_read,
                       [self = shared_from_this(), response = responses_](error_code error) {
                         if (!error && response == self->responses_) self->on_readable();
                       });
  }

  void on_readable() {
    if (closed_) return;
    if (!read_available()) return close();
    watch_for_disconnect();
  }

  /// False when the client has left.
  bool read_available() {
    if (input_.size() > kMaxHeaderBytes) {
      // The client is too far ahead: it gets this response, and must send the rest again.
      input_.clear();
      exchange_.keep_alive = false;
    }
    error_code error;
    input_.commit(socket_.read_some(input_.prepare(kReadBytes), error));
    return !error || error == asio::error::would_block;
  }

  void pump() {
    if (!responder_ || exchange_.writing) return;
    if (Preparation next = responder_->successor()) {
      responder_.reset();
      return prepare_on_worker(std::move(next));
    }
    std::optional<ResponsePart> part;
    try {
      part = responder_->poll();
    } catch (const HttpError& failure) {
      return exchange_.header_sent ? close() : refuse(failure);
    } catch (const std::exception& failure) {
      return exchange_.header_sent ? close() : refuse(HttpError(500, failure.what()));
    }
    if (!part) return;
    if (part->last) responder_.reset();
    write(frame(*part), part->last ? &Connection::end_response : &Connection::pump);
  }

  std::string header(const ResponsePart& part) {
    std::string text = "HTTP/1.1 " + std::to_string(part.status) + " ";
    text += http::obsolete_reason(http::int_to_status(part.status));
    text += "\r\nContent-Type: ";
    const char* stream_type = part.json_lines ? "application/x-ndjson" : "text/event-stream";
    text += part.event_stream ? stream_type : part.content_type;
    text += "\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n";
    // Without this nginx holds a stream back until it ends.
    if (part.event_stream) text += "X-Accel-Buffering: no\r\n";
    if (part.last && !part.event_stream) {
      exchange_.chunked = false;
      text += "Content-Length: " + std::to_string(part.data.size()) + "\r\n";
    }
    if (exchange_.chunked) text += "Transfer-Encoding: chunked\r\n";
    if (!exchange_.keep_alive) text += "Connection: close\r\n";
    return text + exchange_.headers + part.headers + "\r\n";
  }

  std::string frame(const ResponsePart& part) {
    std::string bytes = std::exchange(exchange_.header_sent, true) ? "" : header(part);
    if (exchange_.head_only) return bytes;
    if (!exchange_.chunked) return bytes + part.data;
    for (std::string_view rest = part.data; !rest.empty();) {
      // Some readers of JSON lines parse each chunk as one value.
      const size_t line_end = part.json_lines ? rest.find('\n') : rest.npos;
      const size_t length = line_end == rest.npos ? rest.size() : line_end + 1;
      char size[24];
      std::snprintf(size, sizeof size, "%zx\r\n", length);
      bytes.append(size).append(rest.substr(0, length)).append("\r\n");
      rest.remove_prefix(length);
    }
    if (part.last) bytes += "0\r\n\r\n";
    return bytes;
  }

  void write(std::string bytes, Step then) {
    exchange_.writing = true;
    output_ = std::move(bytes);
    bytes_.resize(exchange_.body_bytes + if_large(output_.size()));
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
          self->bytes_.resize(self->exchange_.body_bytes);
          self->exchange_.writing = false;
          (*self.*then)();
        });
  }

  void end_response() {
    ++responses_;
    exchange_.answering = false;
    bytes_.resize(0);
    cancel_socket_operations();
    if (exchange_.keep_alive) return begin_request();
    if (draining_) return close();
    // Closing with input unread resets the connection, and the client could lose the response.
    error_code ignored;
    socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    after(kLingerTime, &Connection::close);
    watch_for_disconnect();
  }

  void cancel_socket_operations() {
    error_code ignored;
    socket_.cancel(ignored);
  }

  void after(Clock::duration delay, Step step) {
    timer_.expires_after(delay);
    timer_.async_wait([self = shared_from_this(), step](error_code error) {
      // A wait that has already completed cannot be cancelled, so the time is checked as well.
      if (!error && self->timer_.expiry() <= Clock::now()) (*self.*step)();
    });
  }

  void stop_timer() { timer_.expires_at(Clock::time_point::max()); }

  Shared& shared_;
  Tcp::socket socket_;
  std::string client_address_;
  asio::steady_timer timer_;
  boost::beast::flat_buffer input_{kMaxHeaderBytes + kReadBytes};
  /// Present while a request is being read.
  std::optional<http::request_parser<http::string_body>> parser_;
  /// A worker reads this between `dispatch` and `adopt`.
  HttpRequest request_;
  std::string output_;
  Allowance::Share bytes_;
  std::unique_ptr<Responder> responder_;
  Exchange exchange_;
  uint64_t responses_ = 0;
  bool welcome_;
  bool draining_ = false;
  std::atomic<bool> closed_ = false;
};

}  // namespace suri::server::transport
