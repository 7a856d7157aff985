#include "server/models/file_stamp.h"

#include <sys/stat.h>

#include <algorithm>

namespace suri::server {

FileStamp FileStamp::of(const std::filesystem::path& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return {path};
  const auto nanoseconds = [](timespec time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return {path,
          file.st_dev,
          file.st_ino,
          file.st_size,
          nanoseconds(file.st_mtim),
          nanoseconds(file.st_ctim),
          {file.st_mode, file.st_uid, file.st_gid, file.st_nlink}};
}

bool FileStamp::has_contents_of(const FileStamp& other) const {
  return device == other.device && inode == other.inode && bytes == other.bytes &&
         modified == other.modified;
}

FileStamps stamp_again(const FileStamps& stamps) {
  FileStamps now;
  for (const FileStamp& stamp : stamps) now.push_back(FileStamp::of(stamp.path));
  return now;
}

bool any_overwritten(const FileStamps& stamps) {
  return std::any_of(stamps.begin(), stamps.end(), [](const FileStamp& old) {
    const FileStamp now = FileStamp::of(old.path);
    return now.device == old.device && now.inode == old.inode && !now.has_contents_of(old);
  });
}

}  // namespace suri::server
