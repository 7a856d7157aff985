#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace suri::hub {

/// Relative paths, each with its size.
using Files = std::map<std::string, uint64_t>;

/// A file that is open for appending, and was created if it was missing.
class AppendFile {
 public:
  explicit AppendFile(const std::filesystem::path& path);
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;
  ~AppendFile();

  void append(std::string_view bytes);
  void clear();
  /// Puts the bytes on disk, and then gives them their final name.
  void publish(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// An exclusive flock(2) lock, the kind that huggingface_hub takes. It ends with its process.
class FileLock {
 public:
  /// Calls `while_waiting` ten times a second while someone else has the lock. A `CancelScope` ends
  /// the wait.
  FileLock(const std::filesystem::path& path, const std::function<void()>& while_waiting);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  int descriptor_ = -1;
};

void read_blocks(const std::filesystem::path& path,
                 const std::function<void(std::string_view)>& take);

/// Throws if the file has more than `limit` bytes.
std::string read_file(const std::filesystem::path& path, uint64_t limit);

/// Whether `path` is, or links to, a regular file of `size` bytes.
bool has_size(const std::filesystem::path& path, uint64_t size);

/// The regular files, and links to them, down to `depth` folders below `folder`.
Files files_in(const std::filesystem::path& folder, int depth);

/// None if `folder` is missing.
std::vector<std::filesystem::path> subfolders(const std::filesystem::path& folder);

}  // namespace suri::hub
