#include "base/watched_file.h"

#include <cstdlib>
#include <ctime>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/os/path.h"

namespace suri {
namespace {

thread_local FileWatch* innermost_watch = nullptr;

/// Whether a write could still be given this time. FAT counts in the longest steps, of two seconds.
bool is_recent(int64_t nanoseconds) {
  return std::abs(std::time(nullptr) - nanoseconds / 1'000'000'000) <= 2;
}

}  // namespace

std::shared_ptr<WatchedFile> WatchedFile::open(const std::filesystem::path& path) {
  std::shared_ptr<WatchedFile> file(new WatchedFile(path));
  for (FileWatch* watch = innermost_watch; watch != nullptr; watch = watch->outer_) {
    watch->files_.push_back(file);
  }
  return file;
}

WatchedFile::WatchedFile(const std::filesystem::path& path)
    : path_(path),
      file_(os::File::open_regular(path)),
      opened_(file_.status()),
      samples_(hash_of_samples()) {
  if (!is_recent(opened_.changed)) cleared_ = opened_.changed;
}

size_t WatchedFile::hash_of_samples() const {
  constexpr size_t kSamples = 32;
  constexpr size_t kSampleBytes = 512;
  std::string bytes(kSamples * kSampleBytes, '\0');
  for (size_t i = 0; i < kSamples; ++i) {
    file_.read_at(size() / kSamples * i, {&bytes[i * kSampleBytes], kSampleBytes});
  }
  return std::hash<std::string>()(bytes);
}

bool WatchedFile::differs(const os::FileStamp& stamp) const {
  // The system sets the modification time before it changes any byte.
  if (stamp.bytes != opened_.bytes || stamp.modified != opened_.modified) return true;
  if (stamp.changed == cleared_) return false;
  // `cp -p` can put the old modification time back. Nothing can do that to the status time, but
  // chmod and rename move it too. The contents tell them apart: two models differ all over.
  const bool may_recur = is_recent(stamp.changed);
  if (hash_of_samples() != samples_) return true;
  if (!may_recur) cleared_ = stamp.changed;
  return false;
}

void WatchedFile::check_unchanged() const {
  const os::FileStamp stamp = file_.stamp();
  const std::lock_guard lock(mutex_);
  has_changed_ = has_changed_ || differs(stamp);
  if (has_changed_) fail("{} was overwritten while it was in use", os::to_text(path_));
  if (is_unreadable_) fail("{} became unreadable while it was in use", os::to_text(path_));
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
