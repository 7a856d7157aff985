#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace suri::os {

/// What tells one version of a file from another, without reading it.
struct FileStatus {
  /// Follows links. All is zero if there is no such file.
  static FileStatus of(const std::filesystem::path& path);

  /// The device, and the file's number on it.
  std::array<uint64_t, 2> identity{};
  uint64_t bytes = 0;
  /// In Unix nanoseconds. A writer can set the first back, as `cp -p` does, but not the second.
  int64_t modified = 0;
  int64_t changed = 0;
  /// Permissions, owner, group and number of links.
  std::array<uint64_t, 4> attributes{};

  bool operator==(const FileStatus&) const = default;
  /// Equal but for `attributes`, and for `changed`, which they move too.
  bool has_contents_of(const FileStatus& other) const {
    return identity == other.identity && bytes == other.bytes && modified == other.modified;
  }
};

/// The parts of a `FileStatus` that a write moves.
struct FileStamp {
  uint64_t bytes = 0;
  int64_t modified = 0;
  int64_t changed = 0;
};

/// An open file, pipe or device. Whatever fails throws an error that names it.
class File {
 public:
  /// For reading. A named pipe waits for its writer.
  static File open(const std::filesystem::path& path);
  /// The same, but anything other than a regular file is refused at once.
  static File open_regular(const std::filesystem::path& path);
  static File standard_input();
  /// A pipe or a device, for writing. Nothing if it is a pipe that nobody reads yet.
  static std::optional<File> try_open_stream(const std::filesystem::path& path);
  /// Creates the file and takes the exclusive lock that huggingface_hub takes, until it is closed.
  /// Nothing if someone else has the lock.
  static std::optional<File> try_lock(const std::filesystem::path& path);

  File(File&& other) noexcept
      : name_(std::move(other.name_)), handle_(std::exchange(other.handle_, kClosed)) {}
  ~File();

  const std::string& name() const { return name_; }
  FileStatus status() const;
  /// Of a regular file. It is cheap enough for every step, which on Windows `status` is not.
  FileStamp stamp() const;

  /// Waits for some bytes, and returns them in `buffer`. None means the end.
  std::string_view read(std::span<char> buffer) const;
  /// Whether `read` would no longer wait, after at most `patience`.
  bool is_ready_within(std::chrono::milliseconds patience) const;
  /// Past the end of the file, `buffer` stays as it is.
  void read_at(uint64_t offset, std::span<char> buffer) const;
  void append(std::string_view bytes) const;

  /// The system's own number for it, for use within base/os.
  intptr_t handle() const { return handle_; }

 protected:
  static constexpr intptr_t kClosed = -1;

  File(std::string name, intptr_t handle) : name_(std::move(name)), handle_(handle) {}
  /// Throws, with the cause of the last system call's failure, unless it `succeeded`.
  void check(bool succeeded, std::string_view verb) const;
  void adopt(intptr_t handle);

 private:
  std::string name_;
  intptr_t handle_;
};

enum class Access { read, write };

/// Why this process could not open `path`, if there is a reason. It opens nothing.
std::error_code access_error(const std::filesystem::path& path, Access access);

/// Whether the names in `folder` stand for files that a process has open, as /dev/stdout's does.
bool lists_open_files(const std::filesystem::path& folder);

}  // namespace suri::os
