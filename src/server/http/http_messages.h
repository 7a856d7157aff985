#pragma once

// Between HTTP's bytes and the server's requests and responses.

#include <boost/asio/buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <cstdio>
#include <new>
#include <utility>

#include "base/plain_text.h"
#include "server/http/http.h"

namespace suri::server::transport {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;

/// A body for Beast's parser, which is kept only if it is wanted.
struct RequestBody {
  struct Content {
    bool wanted = false;
    bool out_of_memory = false;
    std::string text;
  };

  class Reader {
   public:
    template <class Header>
    Reader(Header& /*header*/, Content& content) : content_(content) {}

    void init(const boost::optional<uint64_t>& length, error_code& /*error*/) {
      keep([&] { content_.text.reserve(length.value_or(0)); });
    }

    size_t put(asio::const_buffer bytes, error_code& /*error*/) {
      keep([&] { content_.text.append(static_cast<const char*>(bytes.data()), bytes.size()); });
      return bytes.size();
    }

    void finish(error_code& /*error*/) {}

   private:
    /// An exception would pass through the parser, and leave the client with no answer.
    template <class Change>
    void keep(const Change& change) {
      try {
        if (content_.wanted) change();
      } catch (const std::bad_alloc&) {
        content_ = {.out_of_memory = true};
      }
    }

    Content& content_;
  };

  using value_type = Content;
  using reader = Reader;
};

using RequestParser = http::request_parser<RequestBody>;

/// With what the header tells.
inline HttpRequest request_for(const http::request_header<>& header) {
  const bool is_head = header.method() == http::verb::head;
  HttpRequest request{.method = is_head ? "GET" : std::string(header.method_string())};
  const std::string target(header.target());
  request.path = target.substr(0, target.find('?'));
  request.query = target.substr(std::min(request.path.size() + 1, target.size()));
  for (const auto& field : header) {
    request.headers.emplace(lower_case(std::string(field.name_string())),
                            std::string(field.value()));
  }
  return request;
}

/// Turns the parts of one response into bytes.
struct ResponseFraming {
  std::string frame(const ResponsePart& part) {
    std::string bytes = std::exchange(header_sent, true) ? "" : header(part);
    if (head_only) return bytes;
    if (!chunked) return bytes + part.data;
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
      chunked = false;
      text += "Content-Length: " + std::to_string(part.data.size()) + "\r\n";
    }
    if (chunked) text += "Transfer-Encoding: chunked\r\n";
    if (!keep_alive) text += "Connection: close\r\n";
    return text + headers + part.headers + "\r\n";
  }

  /// From `Service::screen`.
  std::string headers;
  bool keep_alive = false;
  bool chunked = false;
  bool head_only = false;
  bool header_sent = false;
};

}  // namespace suri::server::transport
