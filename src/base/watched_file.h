#pragma once

#include <array>
#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/os/file.h"

namespace suri {

/// A regular file, open for reading, that can tell whether it has been written to since. It follows
/// the file and not its name, so renaming, deleting and new permissions are no change.
class WatchedFile {
 public:
  /// The file joins every `FileWatch` of this thread.
  static std::shared_ptr<WatchedFile> open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const os::File& file() const { return file_; }
  size_t size() const { return opened_.bytes; }
  /// Differs if the file has been replaced or edited, whatever was done to its times. It leaves out
  /// the device, whose number may change when the machine restarts.
  std::array<uint64_t, 5> version() const {
    return {opened_.identity[1], opened_.bytes, static_cast<uint64_t>(opened_.modified),
            static_cast<uint64_t>(opened_.changed), samples_};
  }
  /// For whoever reads the file to set, if a read fails.
  std::atomic<bool>& is_unreadable() { return is_unreadable_; }

  /// Throws, naming the file, if what has been read so far may not be what it held when it was
  /// opened. It nearly always reads nothing.
  void check_unchanged() const;

 private:
  explicit WatchedFile(const std::filesystem::path& path);

  bool differs(const os::FileStamp& stamp) const;
  size_t hash_of_samples() const;

  std::filesystem::path path_;
  os::File file_;
  os::FileStatus opened_;
  size_t samples_;
  std::atomic<bool> is_unreadable_ = false;

  mutable std::mutex mutex_;
  mutable bool has_changed_ = false;
  /// A status time at which the contents were found the same, and that no later write can have.
  mutable std::optional<int64_t> cleared_;
};

/// Keeps every `WatchedFile` that this thread opens while it lives, for work that reads many.
class FileWatch {
 public:
  FileWatch();
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
  ~FileWatch();

  void check_unchanged() const;
  /// Every file that a watch of this thread has.
  static std::vector<std::filesystem::path> watched_paths();

 private:
  friend class WatchedFile;

  std::vector<std::shared_ptr<const WatchedFile>> files_;
  FileWatch* outer_;
};

}  // namespace suri
