#include "server/http/access.h"

#include <algorithm>

#include "base/plain_text.h"
#include "server/server.h"

namespace suri::server {
namespace {

bool lists(const std::vector<std::string>& allowed, std::string_view name) {
  return std::any_of(allowed.begin(), allowed.end(),
                     [name](const std::string& entry) { return entry == "*" || entry == name; });
}

/// "example.org" for "Example.org:8080", and "[::1]" for "[::1]:8080".
std::string host_name(std::string_view authority) {
  const size_t from = authority.starts_with('[') ? authority.find(']') : 0;
  return lower_case(authority.substr(0, authority.find(':', from)));
}

bool names_loopback(std::string_view name) {
  return name == "localhost" || name.ends_with(".localhost") || name == "[::1]" ||
         (name.starts_with("127.") && name.find_first_not_of("0123456789.") == name.npos);
}

/// No web site can have such an origin. These are the ones that Ollama lets in.
bool is_local_app(std::string_view origin) {
  constexpr std::string_view kAppSchemes[] = {"app", "file", "tauri", "vscode-file",
                                              "vscode-webview"};
  const size_t scheme_end = origin.find("://");
  if (scheme_end == origin.npos) return false;
  const std::string_view scheme = origin.substr(0, scheme_end);
  if (scheme != "http" && scheme != "https") return std::ranges::count(kAppSchemes, scheme) > 0;
  const std::string_view authority = origin.substr(scheme_end + 3);
  const std::string name = host_name(authority);
  const bool has_only_a_port =
      authority.find_first_not_of(":0123456789", name.size()) == origin.npos;
  return has_only_a_port && name.find_first_of("/@?#") == origin.npos &&
         (names_loopback(name) || name == "0.0.0.0");
}

bool is_same_origin(const HttpRequest& request, const std::string& origin) {
  const std::string host = lower_case(request.header("host"));
  // Behind a proxy that rewrites Host only the browser can tell. No page can set this header.
  return origin == "http://" + host || origin == "https://" + host ||
         request.header("sec-fetch-site") == "same-origin";
}

/// Takes a time that depends on the length of `offered` alone. `key` is not empty.
bool equals_key(std::string_view offered, std::string_view key) {
  volatile size_t difference = offered.size() ^ key.size();
  for (size_t i = 0; i < offered.size(); ++i) {
    difference = difference | static_cast<unsigned char>(offered[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (lower_case(authorization.substr(0, kScheme.size())) != kScheme) return {};
  const size_t begin = authorization.find_first_not_of(' ', kScheme.size());
  return authorization.substr(std::min(begin, authorization.size()));
}

std::string excerpt(std::string_view text) { return '"' + std::string(text.substr(0, 200)) + '"'; }

}  // namespace

Access::Access(const ServerOptions& options)
    : keys_(options.api_keys),
      allows_local_apps_(options.allows_local_apps),
      listening_host_(lower_case(options.host)) {
  for (const std::string& key : keys_) {
    if (key.empty()) throw Error("an API key cannot be empty");
  }
  for (std::string_view origin : options.allowed_origins) {
    if (origin.ends_with('/')) origin.remove_suffix(1);
    const size_t scheme_end = origin.find("://");
    const bool complete =
        scheme_end != origin.npos && origin.find_first_of("/*", scheme_end + 3) == origin.npos;
    if (!complete && origin != "*" && origin != "null") {
      throw Error("--allow-origin takes * or an origin such as http://localhost:3000, not " +
                  excerpt(origin));
    }
    origins_.push_back(lower_case(origin));
  }
  for (const std::string& host : options.allowed_hosts) {
    if (host != "*" && host.find_first_of("/*") != host.npos) {
      throw Error("--allow-host takes * or a name such as example.org, not " + excerpt(host));
    }
    hosts_.push_back(host_name(host));
  }
}

void Access::check_host(const HttpRequest& request) const {
  if (!request.on_loopback && hosts_.empty()) return;
  // Browsers always send a Host.
  const std::string name = host_name(request.header("host"));
  if (name.empty() || names_loopback(name) || name == listening_host_ || lists(hosts_, name))
    return;
  throw HttpError(403, "the host " + excerpt(name) +
                           " is not allowed; start the server with --allow-host if it should be");
}

std::string Access::check_origin(const HttpRequest& request) const {
  const std::string origin = lower_case(request.header("origin"));
  if (origin.empty()) return "";
  if (!lists(origins_, origin) && !(allows_local_apps_ && is_local_app(origin))) {
    if (is_same_origin(request, origin)) return "";
    throw HttpError(403, "pages from " + excerpt(origin) +
                             " are not allowed; start the server with --allow-origin if they "
                             "should be");
  }
  // The parser lets no line break into a header's value, so these two are safe to send back.
  std::string lines = "Access-Control-Allow-Origin: " + std::string(request.header("origin")) +
                      "\r\nVary: Origin\r\n";
  if (request.method != "OPTIONS") return lines + "Access-Control-Expose-Headers: Retry-After\r\n";
  return lines + "Access-Control-Allow-Headers: " +
         std::string(request.header("access-control-request-headers")) +
         "\r\nAccess-Control-Allow-Methods: GET, POST, DELETE\r\n"
         "Access-Control-Allow-Private-Network: true\r\nAccess-Control-Max-Age: 600\r\n";
}

std::optional<std::string> Access::client(const HttpRequest& request) const {
  if (keys_.empty()) return "";
  std::optional<std::string> found;
  for (const std::string_view offered :
       {request.header("x-api-key"), bearer_token(request.header("authorization"))}) {
    for (const std::string& key : keys_) {
      if (equals_key(offered, key)) found = key;
    }
  }
  return found;
}

void Access::check_key(const HttpRequest& request) const {
  if (!admits(request)) {
    throw HttpError(401, "Invalid API Key: send it as \"Authorization: Bearer KEY\" or x-api-key");
  }
}

}  // namespace suri::server
