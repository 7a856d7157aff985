#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "hub/http.h"

namespace suri::hub {

struct RemoteFile {
  uint64_t size = 0;
  /// SHA-256 or git's SHA-1, in hexadecimal. Empty if the hub listed no valid one, as it may do
  /// for a gated repository.
  std::string hash;
};

/// The main branch of a repository. The commit, the hashes and the paths are safe in file names.
struct Listing {
  std::string commit;
  std::map<std::string, RemoteFile> files;
};

/// The hub's protocol, for one repository.
class Client {
 public:
  explicit Client(std::string repository);

  /// `is_optional` gives each request one short try, for a caller that can do without the answer.
  Listing list(bool is_optional);

  /// Fetches `path` into `blob`, continuing from `partial`, which keeps what has arrived if this
  /// throws. `blob` appears only when it matches its hash. `report` receives the bytes so far.
  void download(const Listing& listing, const std::string& path,
                const std::filesystem::path& partial, const std::filesystem::path& blob,
                const std::function<void(uint64_t)>& report);

  /// Throws the error for a file that was listed without a hash.
  [[noreturn]] void fail_unverifiable(const std::string& path) const;

 private:
  HttpResponse query(const std::string& url, bool is_optional, std::string& body);
  [[noreturn]] void fail_for(const HttpResponse& response, const std::string& subject) const;

  std::string repository_;
  std::string endpoint_;
  std::string token_;
  HttpClient http_;
};

}  // namespace suri::hub
