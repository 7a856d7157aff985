#include "server/models/file_stamp.h"

#include <algorithm>

namespace suri::server {

FileStamps stamp_again(const FileStamps& stamps) {
  FileStamps now;
  for (const FileStamp& stamp : stamps) now.push_back(FileStamp::of(stamp.path));
  return now;
}

bool any_overwritten(const FileStamps& stamps) {
  return std::any_of(stamps.begin(), stamps.end(), [](const FileStamp& old) {
    const FileStamp now = FileStamp::of(old.path);
    return now.identity == old.identity && !now.has_contents_of(old);
  });
}

}  // namespace suri::server
