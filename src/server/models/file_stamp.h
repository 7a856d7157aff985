#pragma once

#include <filesystem>
#include <vector>

#include "base/os/file.h"

namespace suri::server {

/// The version of the file that a path led to.
struct FileStamp : os::FileStatus {
  static FileStamp of(const std::filesystem::path& path) { return {FileStatus::of(path), path}; }

  std::filesystem::path path;

  bool operator==(const FileStamp&) const = default;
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
