#include "base/watched_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <string>
#include <utility>

#include "base/error.h"

namespace suri {
namespace {

thread_local FileWatch* innermost_watch = nullptr;

bool same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/// Whether a write could still be given this time. FAT counts in the longest steps, of two seconds.
bool is_recent(const timespec& time) { return std::abs(std::time(nullptr) - time.tv_sec) <= 2; }

}  // namespace

std::shared_ptr<WatchedFile> WatchedFile::open(const std::filesystem::path& path) {
  std::shared_ptr<WatchedFile> file(new WatchedFile(path));
  if (fstat(file->descriptor_, &file->opened_) != 0 || !S_ISREG(file->opened_.st_mode)) {
    fail("cannot read {}: it is not a regular file", path.string());
  }
  if (!is_recent(file->opened_.st_ctim)) file->cleared_ = file->opened_.st_ctim;
  file->samples_ = file->hash_of_samples();
  for (FileWatch* watch = innermost_watch; watch != nullptr; watch = watch->outer_) {
    watch->files_.push_back(file);
  }
  return file;
}

WatchedFile::WatchedFile(const std::filesystem::path& path)
    : path_(path),
      // Without O_NONBLOCK, opening a named pipe would wait for a writer.
      descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail("cannot open {}: {}", path.string(), system_error_text());
}

WatchedFile::~WatchedFile() { close(descriptor_); }

size_t WatchedFile::hash_of_samples() const {
  constexpr size_t kSamples = 32;
  constexpr size_t kSampleBytes = 512;
  std::string bytes(kSamples * kSampleBytes, '\0');
  for (size_t i = 0; i < kSamples; ++i) {
    const auto offset = static_cast<off_t>(size() / kSamples * i);
    if (pread(descriptor_, &bytes[i * kSampleBytes], kSampleBytes, offset) < 0) {
      fail("cannot read {}: {}", path_.string(), system_error_text());
    }
  }
  return std::hash<std::string>()(bytes);
}

bool WatchedFile::differs(const struct stat& status) const {
  // The system sets the modification time before it changes any byte.
  if (status.st_size != opened_.st_size || !same_time(status.st_mtim, opened_.st_mtim)) return true;
  if (cleared_ && same_time(status.st_ctim, *cleared_)) return false;
  // `cp -p` can put the old modification time back. Nothing can do that to the status time, but
  // chmod and rename move it too. The contents tell them apart: two models differ all over.
  const bool may_recur = is_recent(status.st_ctim);
  if (hash_of_samples() != samples_) return true;
  if (!may_recur) cleared_ = status.st_ctim;
  return false;
}

void WatchedFile::check_unchanged() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) {
    fail("cannot read {}: {}", path_.string(), system_error_text());
  }
  const std::lock_guard lock(mutex_);
  has_changed_ = has_changed_ || differs(status);
  if (has_changed_) fail("{} was overwritten while it was in use", path_.string());
  if (is_unreadable_) fail("{} became unreadable while it was in use", path_.string());
}

FileWatch::FileWatch() : outer_(std::exchange(innermost_watch, this)) {}

FileWatch::~FileWatch() { innermost_watch = outer_; }

void FileWatch::check_unchanged() const {
  for (const auto& file : files_) file->check_unchanged();
}

std::vector<std::filesystem::path> FileWatch::watched_paths() {
  std::vector<std::filesystem::path> paths;
  for (const FileWatch* watch = innermost_watch; watch != nullptr; watch = watch->outer_) {
    for (const auto& file : watch->files_) paths.push_back(file->path());
  }
  return paths;
}

}  // namespace suri
