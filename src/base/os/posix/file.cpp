#include "base/os/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/os/posix/calls.h"
#include "base/os/posix/dialect.h"

namespace suri::os {
namespace {

namespace fs = std::filesystem;

FileStatus summarise(const struct stat& file) {
  // Unsigned, because a file may claim any time.
  const auto nanoseconds = [](timespec time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
  };
  return {{static_cast<uint64_t>(file.st_dev), file.st_ino},
          static_cast<uint64_t>(file.st_size),
          nanoseconds(time_modified(file)),
          nanoseconds(time_changed(file)),
          {file.st_mode, file.st_uid, file.st_gid, file.st_nlink}};
}

}  // namespace

FileStatus FileStatus::of(const fs::path& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 ? summarise(file) : FileStatus();
}

File File::open(const fs::path& path) {
  File file{path, ::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  file.check(file.handle_ != kClosed, "read");
  return file;
}

File File::open_regular(const fs::path& path) {
  File file{path, ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  file.check(file.handle_ != kClosed, "open");
  if (struct stat status{}; fstat(file.handle_, &status) != 0 || !S_ISREG(status.st_mode)) {
    fail("cannot read {}: it is not a regular file", file.name_);
  }
  return file;
}

File File::standard_input() {
  File file{"standard input", fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)};
  file.check(file.handle_ != kClosed, "read");
  return file;
}

std::optional<File> File::try_open_stream(const fs::path& path) {
  File file{path, ::open(path.c_str(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)};
  if (file.handle_ == kClosed && errno == ENXIO) return std::nullopt;
  file.check(file.handle_ != kClosed, "write");
  fcntl(file.handle_, F_SETFL, O_APPEND);  // and writes block again
  return file;
}

std::optional<File> File::try_lock(const fs::path& path) {
  File file{path, ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)};
  file.check(file.handle_ != kClosed, "write");
  if (flock(file.handle_, LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return std::nullopt;
    fail("cannot lock {}: {}; keep the cache on a file system with locks", file.name_,
         last_error());
  }
  // Some holders delete the file as they let go, and a lock on a deleted file keeps nobody out.
  if (struct stat status{}; fstat(file.handle_, &status) == 0 && status.st_nlink > 0) return file;
  return std::nullopt;
}

File::~File() { adopt(kClosed); }

void File::adopt(intptr_t handle) {
  if (handle_ != kClosed) close(handle_);
  handle_ = handle;
}

void File::check(bool succeeded, std::string_view verb) const {
  if (!succeeded) fail("cannot {} {}: {}", verb, name_, last_error());
}

FileStatus File::status() const {
  struct stat file {};
  check(fstat(handle_, &file) == 0, "read");
  return summarise(file);
}

FileStamp File::stamp() const {
  const FileStatus all = status();
  return {all.bytes, all.modified, all.changed};
}

std::string_view File::read(std::span<char> buffer) const {
  while (true) {
    const ssize_t count = ::read(handle_, buffer.data(), call_size(buffer.size()));
    if (count >= 0) return {buffer.data(), static_cast<size_t>(count)};
    // Whoever shares a pipe with this process can make reads from it return at once.
    check(errno == EINTR || errno == EAGAIN, "read");
    is_ready_within(std::chrono::minutes(1));
  }
}

bool File::is_ready_within(std::chrono::milliseconds patience) const {
  return is_readable_within(handle_, patience);
}

void File::read_at(uint64_t offset, std::span<char> buffer) const {
  check(pread(handle_, buffer.data(), buffer.size(), static_cast<off_t>(offset)) >= 0, "read");
}

void File::append(std::string_view bytes) const { check(write_all(handle_, bytes), "write"); }

std::error_code access_error(const fs::path& path, Access access) {
  if (::access(path.c_str(), access == Access::read ? R_OK : W_OK) == 0) return {};
  return {errno, std::generic_category()};
}

}  // namespace suri::os
