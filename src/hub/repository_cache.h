#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/client.h"
#include "suri/log.h"

namespace suri::hub {

/// How many folders deep a snapshot is searched.
inline constexpr int kSnapshotDepth = 16;

/// One repository's part of the cache that huggingface_hub also uses:
///
///   models--OWNER--NAME/blobs/HASH              contents, and HASH.incomplete while they arrive
///   models--OWNER--NAME/snapshots/COMMIT/PATH   a link to a blob
///   models--OWNER--NAME/refs/main               a commit
///   .locks/models--OWNER--NAME/HASH.lock
class RepositoryCache {
 public:
  explicit RepositoryCache(const std::string& repository);

  /// "OWNER/NAME" for a `key`, and nothing for any other text.
  static std::optional<std::string> repository_of(std::string_view key);

  /// "models--OWNER--NAME".
  std::string key() const { return folder_.filename(); }
  std::filesystem::path snapshot(const std::string& commit) const;
  /// The commits that have a snapshot: that of refs/main, then the others, newest first.
  std::vector<std::string> commits() const;

  /// Puts `paths` in the snapshot of the listing's commit, in order, downloading what is missing.
  void fetch(Client& client, const Listing& listing, const std::vector<std::string>& paths,
             const Progress& progress) const;
  void set_main(const std::string& commit) const;

 private:
  std::string main_commit() const;
  std::filesystem::path blob(const RemoteFile& file) const;
  std::filesystem::path partial_blob(const RemoteFile& file) const;
  void link(const RemoteFile& file, const std::filesystem::path& pointer) const;

  std::string repository_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace suri::hub
