#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/client.h"
#include "hub/hub.h"
#include "suri/log.h"

namespace suri::hub {

/// How many folders deep a snapshot is searched.
inline constexpr int kSnapshotDepth = 16;

/// One repository's part of the cache that huggingface_hub also uses:
///
///   models--OWNER--NAME/blobs/HASH              contents, and HASH.incomplete while they arrive
///   models--OWNER--NAME/snapshots/COMMIT/PATH   a link to a blob
///   models--OWNER--NAME/refs/main               a commit
///   models--OWNER--NAME/trees/COMMIT.json       huggingface_hub's record of a commit's files
///   models--OWNER--NAME/.suri/COMMIT.json       suri's
///   models--OWNER--NAME/.no_exist/COMMIT/PATH   huggingface_hub looked for this file in vain
///   .locks/models--OWNER--NAME/HASH.lock
///
/// Where there are no symbolic links, as for most users of Windows, a finished blob moves into the
/// snapshot. huggingface_hub does the same.
class RepositoryCache {
 public:
  explicit RepositoryCache(const std::string& repository);

  /// "OWNER/NAME" for a `key`, and nothing for any other text.
  static std::optional<std::string> repository_of(std::string_view key);

  const std::string& repository() const { return repository_; }
  /// "models--OWNER--NAME".
  std::string key() const { return name_of(folder_); }
  const std::filesystem::path& folder() const { return folder_; }
  /// Whoever downloads the blob of this hash holds it.
  std::filesystem::path lock_of(const std::string& hash) const {
    return within(locks_, hash + ".lock");
  }
  std::filesystem::path snapshot(const std::string& commit) const;
  /// The commits that have a snapshot: that of refs/main, then the others, newest first.
  std::vector<std::string> commits() const;
  /// Those of them that belong to the main branch, as far as the cache shows.
  std::vector<std::string> commits_of_main() const;
  /// Whether any branch or tag is recorded.
  bool has_refs() const { return !refs().empty(); }
  /// Those whose models are listed and removed: the main branch's, or all if none is recorded.
  std::vector<std::string> commits_of_models() const {
    return has_refs() ? commits_of_main() : commits();
  }

  /// Every file of a commit, downloaded or not, if a program has recorded them.
  std::optional<Files> recorded_files(const std::string& commit) const;
  bool is_known_absent(const std::string& commit, const std::string& path) const;

  /// Puts `paths` in the snapshot of the listing's commit, in order, downloading what is missing.
  /// If that is much, `check` sees the starts of all the files first.
  void fetch(Client& client, const Listing& listing, const std::vector<std::string>& paths,
             const Progress& progress, const HeaderCheck& check = {}) const;
  void set_main(const std::string& commit) const;

 private:
  /// The commit of each branch and tag.
  std::map<std::string, std::string> refs() const;
  std::string main_commit() const;
  std::filesystem::path own_record(const std::string& commit) const;
  void record(const Listing& listing) const;
  FileStart start_of(Client& client, const Listing& listing, const std::string& path,
                     const std::function<void()>& while_waiting) const;
  std::filesystem::path blob(const RemoteFile& file) const;
  std::filesystem::path partial_blob(const RemoteFile& file) const;
  /// A snapshot's own file, and not a link, that has the listed contents of `path`.
  std::optional<std::filesystem::path> earlier_copy(const Listing& listing,
                                                    const std::string& path) const;
  /// Makes `pointer` give the blob's contents. Only a new blob may move: others may have links.
  void place(const RemoteFile& file, const std::filesystem::path& pointer, bool is_new) const;

  std::string repository_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace suri::hub
