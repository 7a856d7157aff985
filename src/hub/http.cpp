#include "hub/http.h"

#include <curl/curl.h>

#include <array>
#include <exception>
#include <utility>

#include "base/error.h"
#include "base/os/shared_library.h"
#include "base/plain_text.h"
#include "hub/pause.h"
#include "hub/settings.h"
#include "hub/text.h"

namespace suri::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxRedirects = 10;
constexpr long kConnectSeconds = 10;
constexpr size_t kMaxHeaderBytes = 1 << 20;
constexpr size_t kMaxUnwantedBodyBytes = 1 << 20;

struct Curl {
  decltype(&curl_global_init) global_init;
  decltype(&curl_easy_init) init;
  decltype(&curl_easy_cleanup) cleanup;
  decltype(&curl_easy_reset) reset;
  decltype(&curl_easy_setopt) set;
  decltype(&curl_easy_getinfo) get;
  decltype(&curl_easy_strerror) describe;
  decltype(&curl_multi_init) init_driver;
  decltype(&curl_multi_cleanup) cleanup_driver;
  decltype(&curl_multi_add_handle) start;
  decltype(&curl_multi_remove_handle) stop;
  decltype(&curl_multi_perform) advance;
  decltype(&curl_multi_poll) wait;
  decltype(&curl_multi_info_read) next_message;
};

Curl load_curl() {
  os::SharedLibrary library(os::SharedLibrary::Name::curl);
  const auto bind = [&](auto& function, const char* name) {
    if (library.find(name, function)) return;
    fail("downloads need libcurl (Debian: libcurl4): {}", library.problem());
  };
  Curl curl{};
  bind(curl.global_init, "curl_global_init");
  bind(curl.init, "curl_easy_init");
  bind(curl.cleanup, "curl_easy_cleanup");
  bind(curl.reset, "curl_easy_reset");
  bind(curl.set, "curl_easy_setopt");
  bind(curl.get, "curl_easy_getinfo");
  bind(curl.describe, "curl_easy_strerror");
  bind(curl.init_driver, "curl_multi_init");
  bind(curl.cleanup_driver, "curl_multi_cleanup");
  bind(curl.start, "curl_multi_add_handle");
  bind(curl.stop, "curl_multi_remove_handle");
  bind(curl.advance, "curl_multi_perform");
  bind(curl.wait, "curl_multi_poll");
  bind(curl.next_message, "curl_multi_info_read");
  const CURLcode code = curl.global_init(CURL_GLOBAL_DEFAULT);
  if (code != CURLE_OK) fail("libcurl cannot start: {}", curl.describe(code));
  return curl;
}

const Curl& curl() {
  static const Curl loaded = load_curl();
  return loaded;
}

bool is_transient(CURLcode code) {
  switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
      return true;
    default:
      return false;
  }
}

/// One request and its response, as libcurl's callbacks see them.
struct Exchange {
  void* handle;
  const HttpRequest& request;
  std::chrono::seconds stall_limit = stall_timeout();
  Clock::time_point last_byte = Clock::now();
  size_t header_bytes = 0;
  size_t unwanted_bytes = 0;
  bool has_stalled = false;
  HttpResponse response;
  std::exception_ptr thrown;

  // Each of these three returns whether to go on.

  bool take_header(std::string_view line) {
    const size_t colon = line.find(':');
    if (line.starts_with("HTTP/")) {
      response.headers.clear();
    } else if (colon != line.npos) {
      std::string& value = response.headers[upper_case(line.substr(0, colon))];
      value += (value.empty() ? "" : ", ") + trimmed(line.substr(colon + 1));
    }
    last_byte = Clock::now();
    header_bytes += line.size();
    return header_bytes <= kMaxHeaderBytes;
  }

  bool take_body(std::string_view bytes) {
    curl().get(handle, CURLINFO_RESPONSE_CODE, &response.status);
    if (response.is_ok()) {
      request.on_body(response, bytes);
    } else {
      unwanted_bytes += bytes.size();
    }
    last_byte = Clock::now();
    return unwanted_bytes <= kMaxUnwantedBodyBytes;
  }

  bool tick() {
    CancelScope::check();
    has_stalled = Clock::now() - last_byte > stall_limit;
    if (request.on_tick) request.on_tick();
    return !has_stalled;
  }

  /// An exception must not unwind through libcurl.
  template <class Step>
  bool guard(const Step& step) {
    try {
      return !thrown && step();
    } catch (...) {
      thrown = std::current_exception();
      return false;
    }
  }
};

template <bool (Exchange::*take)(std::string_view)>
size_t on_bytes(char* data, size_t /*one*/, size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  return exchange.guard([&] { return (exchange.*take)({data, size}); }) ? size : 0;
}

/// Does what `curl_easy_perform` does, but that can sleep for a second between its callbacks.
CURLcode perform(void* driver, Exchange& exchange) {
  if (curl().start(driver, exchange.handle) != CURLM_OK) return CURLE_FAILED_INIT;
  CURLcode code = CURLE_ABORTED_BY_CALLBACK;
  int count = 0;
  while (exchange.guard([&] { return exchange.tick(); })) {
    if (curl().advance(driver, &count) != CURLM_OK) break;
    if (const CURLMsg* done = curl().next_message(driver, &count)) {
      code = done->data.result;
      break;
    }
    curl().wait(driver, nullptr, 0, kCancelInterval.count(), nullptr);
  }
  curl().stop(driver, exchange.handle);
  return code;
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(const std::string& endpoint, std::string token)
    : origin_(endpoint.substr(0, endpoint.find('/', endpoint.find("://") + 3)) + '/'),
      token_(std::move(token)),
      driver_(curl().init_driver(), curl().cleanup_driver),
      handle_(curl().init(), curl().cleanup) {
  if (!driver_ || !handle_) fail("libcurl cannot start a transfer");
}

HttpResponse HttpClient::get(const HttpRequest& request) {
  // Redirects are followed here so that the token rule does not depend on libcurl's version.
  std::string url = request.url;
  bool is_secure = origin_.starts_with("https://");
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    if (url.starts_with("https://")) {
      is_secure = true;
    } else if (is_secure || !url.starts_with("http://")) {
      return {.fault = "the hub points to an address that is not HTTPS"};
    }
    HttpResponse response = exchange(url, request);
    url = response.header("LOCATION");
    if (!response.fault.empty() || response.status / 100 != 3 || url.empty()) return response;
  }
  return {.fault = format("more than {} redirects", kMaxRedirects)};
}

HttpResponse HttpClient::exchange(const std::string& url, const HttpRequest& request) {
  void* handle = handle_.get();
  const auto set = [handle](CURLoption option, auto value) { curl().set(handle, option, value); };
  Exchange exchange{handle, request};
  std::array<char, CURL_ERROR_SIZE> detail{};
  std::string authorization = "Authorization: Bearer " + token_;
  curl_slist headers{authorization.data(), nullptr};
  const std::string bundle = certificate_bundle();

  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_USERAGENT, "suri");
  if (!token_.empty() && url.starts_with(origin_)) set(CURLOPT_HTTPHEADER, &headers);
  if (request.offset != 0 || request.end != 0) {
    const std::string last = request.end == 0 ? "" : std::to_string(request.end - 1);
    set(CURLOPT_RANGE, format("{}-{}", request.offset, last).c_str());
  }
  if (!bundle.empty()) set(CURLOPT_CAINFO, bundle.c_str());
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(request.timeout.count()));
  set(CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  set(CURLOPT_QUICK_EXIT, 1L);  // else a timeout still waits for a name server that is not there
#endif
  set(CURLOPT_BUFFERSIZE, 1L << 19);
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_HEADERFUNCTION, &on_bytes<&Exchange::take_header>);
  set(CURLOPT_HEADERDATA, &exchange);
  set(CURLOPT_WRITEFUNCTION, &on_bytes<&Exchange::take_body>);
  set(CURLOPT_WRITEDATA, &exchange);

  const CURLcode code = perform(driver_.get(), exchange);
  HttpResponse response = std::move(exchange.response);
  curl().get(handle, CURLINFO_RESPONSE_CODE, &response.status);
  curl_off_t retry_after = 0;  // from a number of seconds, or a date
  curl().get(handle, CURLINFO_RETRY_AFTER, &retry_after);
  response.retry_after = std::chrono::seconds(retry_after);
  char* location = nullptr;
  curl().get(handle, CURLINFO_REDIRECT_URL, &location);
  if (location != nullptr) response.headers["LOCATION"] = location;  // made absolute
  curl().reset(handle);  // it forgets the pointers into this frame
  if (exchange.thrown) std::rethrow_exception(exchange.thrown);

  if (exchange.has_stalled) {
    response.fault = format("nothing arrived for {} s", exchange.stall_limit.count());
    response.is_transient = true;
  } else if (code != CURLE_OK) {
    response.fault = detail[0] != '\0' ? detail.data() : curl().describe(code);
    response.is_transient = is_transient(code);
  } else {
    response.is_transient =
        response.status == 408 || response.status == 429 || response.status >= 500;
  }
  return response;
}

}  // namespace suri::hub
