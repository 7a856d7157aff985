#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace suri::server {

/// What tells one version of a file from another, without reading it.
struct FileStamp {
  /// Follows links. All but the path is zero if there is no such file.
  static FileStamp of(const std::filesystem::path& path);

  std::filesystem::path path;
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t bytes = 0;
  /// In Unix nanoseconds. A writer can set the first back, as `cp -p` does, but not the second.
  int64_t modified = 0;
  int64_t changed = 0;
  /// Permissions, owner, group and number of links.
  std::array<uint64_t, 4> attributes{};

  bool operator==(const FileStamp&) const = default;
  /// Equal but for `attributes`, and for `changed`, which they move too.
  bool has_contents_of(const FileStamp& other) const;
  /// Whether new attributes account for all that differs from `earlier`.
  bool is_only_relabelled(const FileStamp& earlier) const {
    return has_contents_of(earlier) &&
           (changed == earlier.changed || attributes != earlier.attributes);
  }
};

using FileStamps = std::vector<FileStamp>;

/// Those of the same paths, as they are now.
FileStamps stamp_again(const FileStamps& stamps);

inline bool are_current(const FileStamps& stamps) { return stamp_again(stamps) == stamps; }

/// Whether a file has been written in place. One that is only deleted, or replaced by another,
/// stays as it was for whoever has it open.
bool any_overwritten(const FileStamps& stamps);

}  // namespace suri::server
