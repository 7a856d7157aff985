#pragma once

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <unordered_set>

#include "server/http/http.h"
#include "server/http/http_messages.h"
#include "server/http/occupancy.h"
#include "server/http/workers.h"

namespace suri::server::transport {

using Clock = std::chrono::steady_clock;
using Tcp = asio::ip::tcp;

constexpr size_t kReadBytes = 16384;

class Connection;

struct Shared {
  Service service;
  std::chrono::seconds idle_time;
  std::chrono::milliseconds ping_time;
  Occupancy occupancy;
  bool on_loopback = false;
  std::unordered_set<Connection*> connections;
  std::function<void()> on_last_close;
  asio::io_context io{1};
  Workers workers;
};

/// Reads a request, writes its response, and repeats. Its pending operations own it. Everything but
/// a `Preparation` runs on the I/O thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& shared, Tcp::socket socket);
  ~Connection();
  void start();
  void close();
  /// Closes now, or after the response that is in progress.
  void drain();
  /// Ends the response in progress with an error, if it is at a point where it can.
  void interrupt();

 private:
  using Step = void (Connection::*)();
  using Awaited = Occupancy::Awaited;

  /// What starts afresh with each request.
  struct Exchange {
    Clock::time_point began = Clock::now();
    /// When the request had arrived, or the last part of its response was sent.
    Clock::time_point silent_since;
    /// Present from the end of the header until a worker takes it.
    std::optional<HttpRequest> request;
    std::string path;
    /// Present from the end of the header, or a refusal, until the response's last part.
    std::shared_ptr<RequestRecord> record;
    /// See `Workers::Task::client`.
    std::string client;
    size_t body_bytes = 0;
    bool timed_out = false;
    bool answering = false;
    bool preparing = false;
    bool has_new_responder = false;
    bool refused = false;
    bool writing = false;
  };

  void leave();
  void begin_request();
  void read();
  void time_out();
  void on_read(error_code error);
  /// Throws if what has come of the request is enough to refuse it.
  void check_progress(error_code error);
  void take_header();
  void open_record();
  /// The first cause counts.
  void record_failure(const char* cause);
  void refuse(const std::exception& failure);
  void dispatch();
  /// Has a worker make the next responder.
  void prepare(Preparation work);
  void on_prepared(std::unique_ptr<Responder> responder, const std::exception_ptr& failure);
  /// No request follows on this connection.
  void abandon_preparation();
  void adopt(std::unique_ptr<Responder> responder);
  /// Keeps a read pending during a response. What a pipelining client sends is kept for later.
  void watch_for_disconnect();
  void on_readable();
  /// False when the client has left.
  bool read_available();
  void pump();
  void advance();
  /// A reply can be refused before any work is done for it, or as a whole before it is sent.
  void count_bytes(std::optional<size_t> part_bytes);
  std::optional<ResponsePart> poll();
  /// The responder's ping if one is due. If not, `pump` runs again when it is.
  std::optional<ResponsePart> ping();
  void write(std::string bytes, Step then);
  void write_from(size_t offset, Step then);
  void end_response();
  void cancel_socket_operations();
  void after(Clock::duration delay, Step step);
  void stop_timer();

  Shared& shared_;
  Tcp::socket socket_;
  std::string client_address_;
  asio::steady_timer timer_;
  Occupancy::Seat seat_;
  boost::beast::flat_buffer input_{kMaxHeaderBytes + kReadBytes};
  /// Present while a request is being read.
  std::optional<RequestParser> parser_;
  std::string output_;
  std::unique_ptr<Responder> responder_;
  Exchange exchange_;
  ResponseFraming framing_;
  uint64_t responses_ = 0;
  bool draining_ = false;
  bool closed_ = false;
  /// All of a connection that a worker reads.
  std::atomic<bool> abandoned_ = false;
};

}  // namespace suri::server::transport
