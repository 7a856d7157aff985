#include "server/http/connection.h"

#include <boost/asio/post.hpp>
#include <boost/beast/http/read.hpp>
#include <utility>

#include "server/http/error_body.h"
#include "suri/cancel.h"

namespace suri::server::transport {
namespace {

/// More than a part of a long reply usually has.
constexpr size_t kPartBytes = 2 * kSmallBodyBytes;
/// A whole request has this many idle times to arrive, however steadily it trickles.
constexpr int kIdleTimesPerRequest = 5;
constexpr std::chrono::seconds kLingerTime{5};

size_t if_large(size_t bytes) { return bytes > kSmallBodyBytes ? bytes : 0; }

}  // namespace

Connection::Connection(Shared& shared, Tcp::socket socket)
    : shared_(shared),
      socket_(std::move(socket)),
      timer_(shared.io),
      seat_(shared.occupancy, [this] { close(); }) {}

Connection::~Connection() {
  if (!closed_) leave();
}

void Connection::start() {
  shared_.connections.insert(this);
  error_code ignored;
  socket_.set_option(Tcp::no_delay(true), ignored);
  socket_.non_blocking(true, ignored);
  client_address_ = socket_.remote_endpoint(ignored).address().to_string();
  begin_request();
}

void Connection::close() {
  if (std::exchange(closed_, true)) return;
  const auto self = shared_from_this();
  abandon_preparation();
  responder_.reset();
  record_failure("the connection closed before the reply was finished");
  exchange_.record.reset();
  error_code ignored;
  socket_.close(ignored);
  timer_.cancel();
  leave();
}

void Connection::drain() {
  if (!exchange_.answering) return close();
  draining_ = true;
  framing_.keep_alive = false;
}

void Connection::interrupt() {
  if (!responder_ && !exchange_.preparing) return;
  abandon_preparation();
  const HttpError failure(503, "the server stopped before the reply was finished");
  record_failure(failure.what());
  if (!framing_.header_sent) return refuse(failure);
  std::string event = responder_->failure_event(failure.what());
  if (!event.empty()) adopt(respond({.data = std::move(event)}));
}

void Connection::leave() {
  seat_.leave();
  if (shared_.connections.erase(this) == 0) return;
  if (shared_.connections.empty() && shared_.on_last_close) shared_.on_last_close();
}

void Connection::begin_request() {
  exchange_ = {};
  framing_ = {};
  parser_.emplace();
  parser_->body_limit(kMaxBodyBytes);
  parser_->header_limit(kMaxHeaderBytes);
  seat_.await(Awaited::request);
  read();
}

void Connection::read() {
  const Clock::duration patience = seat_.is_spare() ? kLingerTime : shared_.idle_time;
  const Clock::time_point deadline = exchange_.began + kIdleTimesPerRequest * patience;
  after(std::min(patience, deadline - Clock::now()), &Connection::time_out);
  http::async_read_some(
      socket_, input_, *parser_,
      [self = shared_from_this()](error_code error, size_t /*bytes*/) { self->on_read(error); });
}

void Connection::time_out() {
  if (!parser_->got_some()) return close();
  exchange_.timed_out = true;
  cancel_socket_operations();
}

void Connection::on_read(error_code error) {
  if (closed_) return;
  stop_timer();
  if (error && !parser_->got_some()) return close();
  try {
    check_progress(error);
    if (parser_->is_done()) return dispatch();
    input_.reserve(kReadBytes);
  } catch (const std::exception& failure) {
    return refuse(failure);
  }
  if (exchange_.request && exchange_.request->headers.erase("expect") > 0) {
    return write("HTTP/1.1 100 Continue\r\n\r\n", &Connection::read);
  }
  read();
}

void Connection::check_progress(error_code error) {
  // A declared length that is too great fails the header, but only once all its fields are read.
  const bool has_header = parser_->is_header_done() || error == http::error::body_limit;
  if (has_header && !exchange_.request) take_header();
  if (exchange_.timed_out) throw HttpError(408, "the request did not arrive in time");
  if (error == http::error::body_limit) {
    throw HttpError(413, "the body is over " + std::to_string(kMaxBodyBytes >> 20) + " MiB");
  }
  if (error == http::error::header_limit || error == http::error::buffer_overflow) {
    throw HttpError(431, "the header is over " + std::to_string(kMaxHeaderBytes >> 10) + " KiB");
  }
  if (error) throw HttpError(400, "the request is not valid HTTP: " + error.message());
  const RequestBody::Content& body = parser_->get().body();
  if (body.out_of_memory) throw std::bad_alloc();
  exchange_.body_bytes = body.text.size();
  seat_.reserve(if_large(exchange_.body_bytes));
}

void Connection::take_header() {
  seat_.await(Awaited::nothing);
  framing_.head_only = parser_->get().method() == http::verb::head;
  HttpRequest& request = exchange_.request.emplace(request_for(parser_->get()));
  request.client_address = client_address_;
  request.on_loopback = shared_.on_loopback;
  exchange_.path = request.path;
  open_record();
  exchange_.record->method = framing_.head_only ? "HEAD" : request.method;
  exchange_.record->path = request.path;
  const Screening screening = shared_.service.screen(request, framing_.headers);
  seat_.claim(screening.client);
  // Without keys, only their addresses tell clients apart. Those that lack a key count as one.
  exchange_.client = screening.client == "" ? client_address_ : screening.client.value_or("");
  parser_->get().body().wanted = screening.needs_body;
}

void Connection::open_record() {
  const auto finish = [&log = shared_.service.log](const RequestRecord* record) {
    if (log) log(*record);
    delete record;
  };
  exchange_.record = std::shared_ptr<RequestRecord>(new RequestRecord, finish);
}

void Connection::record_failure(const char* cause) {
  if (!exchange_.record || !exchange_.record->error.empty()) return;
  try {
    exchange_.record->error = cause;
  } catch (const std::bad_alloc&) {
    return;  // the line is written without it
  }
}

void Connection::refuse(const std::exception& failure) {
  parser_.reset();
  exchange_.body_bytes = 0;
  exchange_.answering = exchange_.refused = true;
  responder_.reset();
  try {
    if (!exchange_.record) open_record();
    record_failure(cause_of(failure));
    adopt(respond(refusal(exchange_.path, failure)));
  } catch (const std::bad_alloc&) {
    close();
  }
}

void Connection::dispatch() {
  auto message = parser_->release();
  parser_.reset();
  exchange_.answering = true;
  exchange_.silent_since = Clock::now();
  framing_.chunked = message.version() >= 11;
  framing_.keep_alive = framing_.chunked && message.keep_alive();
  HttpRequest request = std::exchange(exchange_.request, {}).value();
  request.body = std::move(message.body().text);
  request.record = exchange_.record;
  watch_for_disconnect();
  Wake wake = [&io = shared_.io, weak = weak_from_this()] {
    asio::post(io, [weak] {
      if (const auto self = weak.lock()) self->pump();
    });
  };
  prepare([&service = shared_.service, request = std::move(request), wake = std::move(wake)] {
    return service.handle(request, wake);
  });
}

void Connection::prepare(Preparation work) {
  auto run = [self = shared_from_this(), work = std::move(work),
              running = asio::make_work_guard(shared_.io)]() mutable {
    std::unique_ptr<Responder> responder;
    std::exception_ptr failure;
    try {
      const CancelScope scope([&self] { return self->abandoned_.load(); });
      // Whatever it holds must be let go while the server is sure to be running.
      responder = std::exchange(work, nullptr)();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    asio::post(running.get_executor(), [self = std::move(self), responder = std::move(responder),
                                        failure = std::move(failure)]() mutable {
      self->on_prepared(std::move(responder), failure);
    });
  };
  shared_.workers.post({exchange_.client, exchange_.body_bytes, this, std::move(run)});
  exchange_.preparing = true;
}

void Connection::on_prepared(std::unique_ptr<Responder> responder,
                             const std::exception_ptr& failure) {
  if (!std::exchange(exchange_.preparing, false)) return;
  if (!failure) return adopt(std::move(responder));
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& cause) {
    refuse(cause);
  }
}

void Connection::abandon_preparation() {
  abandoned_ = true;
  if (std::exchange(exchange_.preparing, false)) shared_.workers.withdraw(this);
}

void Connection::adopt(std::unique_ptr<Responder> responder) {
  if (closed_) return;
  responder_ = std::move(responder);
  exchange_.has_new_responder = true;
  pump();
}

void Connection::watch_for_disconnect() {
  socket_.async_wait(Tcp::socket::wait_read,
                     [self = shared_from_this(), response = responses_](error_code error) {
                       if (error == asio::error::operation_aborted || response != self->responses_)
                         return;
                       // Windows reports a reset here, and other systems only at the next read.
                       if (error) return self->close();
                       self->on_readable();
                     });
}

void Connection::on_readable() {
  if (closed_) return;
  if (!read_available()) return close();
  watch_for_disconnect();
}

bool Connection::read_available() {
  if (input_.size() > kMaxHeaderBytes) {
    // The client is too far ahead: it gets this response, and must send the rest again.
    input_.clear();
    framing_.keep_alive = false;
  }
  error_code error;
  input_.commit(socket_.read_some(input_.prepare(kReadBytes), error));
  return !error || error == asio::error::would_block;
}

void Connection::pump() {
  if (!responder_ || exchange_.writing) return;
  try {
    advance();
  } catch (const std::exception& failure) {
    record_failure(cause_of(failure));
    if (framing_.header_sent || exchange_.refused) return close();
    refuse(failure);
  }
}

void Connection::advance() {
  if (Preparation next = responder_->successor()) {
    responder_.reset();
    return prepare(std::move(next));
  }
  std::optional<ResponsePart> part = poll();
  if (!part) part = ping();
  if (part && part->last) responder_.reset();
  count_bytes(part ? std::optional(part->data.size()) : std::nullopt);
  if (!part) return;
  if (exchange_.record && !framing_.header_sent) exchange_.record->status = part->status;
  write(framing_.frame(*part), part->last ? &Connection::end_response : &Connection::pump);
  if (part->last) exchange_.record.reset();
}

void Connection::count_bytes(std::optional<size_t> part_bytes) {
  const size_t held = if_large(responder_ ? responder_->held_bytes() : 0);
  // Whatever has been given room is sure of some for its parts.
  const size_t sending = std::max(if_large(part_bytes.value_or(0)), held > 0 ? kPartBytes : 0);
  const size_t bytes = if_large(exchange_.body_bytes) + held + sending;
  const bool is_new = std::exchange(exchange_.has_new_responder, false);
  if (!framing_.header_sent && (is_new || part_bytes)) return seat_.reserve(bytes);
  seat_.hold(bytes);
}

std::optional<ResponsePart> Connection::poll() {
  try {
    return responder_->poll();
  } catch (const HttpError&) {
    throw;
  } catch (const Error& failure) {
    // The request was found valid, so the fault is the server's.
    throw HttpError(500, failure.what());
  }
}

std::optional<ResponsePart> Connection::ping() {
  if (shared_.ping_time.count() <= 0) return std::nullopt;
  const Clock::duration left = exchange_.silent_since + shared_.ping_time - Clock::now();
  if (left.count() <= 0) return responder_->ping();
  after(left, &Connection::pump);
  return std::nullopt;
}

void Connection::write(std::string bytes, Step then) {
  exchange_.writing = true;
  output_ = std::move(bytes);
  write_from(0, then);
}

void Connection::write_from(size_t offset, Step then) {
  seat_.await(Awaited::reading);
  after(shared_.idle_time, &Connection::close);
  socket_.async_write_some(asio::buffer(output_) + offset, [self = shared_from_this(), offset,
                                                            then](error_code error, size_t bytes) {
    if (error || self->closed_) return self->close();
    if (offset + bytes < self->output_.size()) return self->write_from(offset + bytes, then);
    self->stop_timer();
    self->seat_.await(Awaited::nothing);
    std::string().swap(self->output_);
    self->exchange_.writing = false;
    self->exchange_.silent_since = Clock::now();
    (*self.*then)();
  });
}

void Connection::end_response() {
  ++responses_;
  exchange_.answering = false;
  seat_.hold(0);
  cancel_socket_operations();
  if (framing_.keep_alive) return begin_request();
  if (draining_) return close();
  // Closing with input unread resets the connection, and the client could lose the response.
  error_code ignored;
  socket_.shutdown(Tcp::socket::shutdown_send, ignored);
  after(kLingerTime, &Connection::close);
  watch_for_disconnect();
}

void Connection::cancel_socket_operations() {
  error_code ignored;
  socket_.cancel(ignored);
}

void Connection::after(Clock::duration delay, Step step) {
  timer_.expires_after(delay);
  timer_.async_wait([self = shared_from_this(), step](error_code error) {
    // A wait that has already completed cannot be cancelled, so the time is checked as well.
    if (!error && self->timer_.expiry() <= Clock::now()) (*self.*step)();
  });
}

void Connection::stop_timer() { timer_.expires_at(Clock::time_point::max()); }

}  // namespace suri::server::transport
