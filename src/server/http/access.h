#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/http.h"

namespace suri::server {

struct ServerOptions;

/// Who may call the server.
class Access {
 public:
  /// Throws if a key, an origin or a host could never match.
  explicit Access(const ServerOptions& options);

  bool has_keys() const { return !keys_.empty(); }
  bool has_several_keys() const { return keys_.size() > 1; }

  /// Throws 403 if a name that is not the server's led here, as it does in DNS rebinding.
  void check_host(const HttpRequest& request) const;
  /// Throws 403 if a page from an origin that is not allowed sent the request. Returns the header
  /// lines that let a page from an allowed one send it and read the response.
  std::string check_origin(const HttpRequest& request) const;
  /// The key that the request carries, which is what tells one client from another. It is empty if
  /// the server has no keys, and absent if the request has none of them.
  std::optional<std::string> client(const HttpRequest& request) const;
  bool admits(const HttpRequest& request) const { return client(request).has_value(); }
  /// Throws 401 unless it `admits` the request.
  void check_key(const HttpRequest& request) const;

 private:
  std::vector<std::string> keys_;
  bool allows_local_apps_;
  /// All in lower case.
  std::vector<std::string> origins_;
  std::vector<std::string> hosts_;
  std::string listening_host_;
};

}  // namespace suri::server
