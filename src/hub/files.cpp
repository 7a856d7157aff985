#include "hub/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <fstream>

#include "base/error.h"
#include "hub/pause.h"

namespace suri::hub {

namespace fs = std::filesystem;

AppendFile::AppendFile(const fs::path& path)
    : path_(path),
      descriptor_(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail("cannot write {}: {}", path.string(), system_error_text());
}

AppendFile::~AppendFile() { close(descriptor_); }

void AppendFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EINTR) {
      fail("cannot write {}: {}", path_.string(), system_error_text());
    }
  }
}

void AppendFile::clear() { fs::resize_file(path_, 0); }

void AppendFile::publish(const fs::path& path) {
  if (fsync(descriptor_) != 0) fail("cannot write {}: {}", path_.string(), system_error_text());
  fs::rename(path_, path);
}

FileLock::FileLock(const fs::path& path, const std::function<void()>& while_waiting) {
  fs::create_directories(path.parent_path());
  while (true) {
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail("cannot write {}: {}", path.string(), system_error_text());
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) {
      // Some holders delete the file as they let go, and a lock on a deleted file keeps nobody out.
      struct stat status {};
      if (fstat(descriptor_, &status) == 0 && status.st_nlink > 0) return;
    } else if (errno != EWOULDBLOCK) {
      const std::string cause = system_error_text();
      close(descriptor_);
      fail("cannot lock {}: {}; keep the cache on a file system with locks", path.string(), cause);
    }
    close(descriptor_);
    while_waiting();
    pause_for(std::chrono::milliseconds(100));
  }
}

FileLock::~FileLock() { close(descriptor_); }

void read_blocks(const fs::path& path, const std::function<void(std::string_view)>& take) {
  std::ifstream file(path, std::ios::binary);
  std::string block(1 << 18, '\0');
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
    take({block.data(), static_cast<size_t>(file.gcount())});
  }
  if (!file.eof()) fail("cannot read {}: {}", path.string(), system_error_text());
}

std::string read_file(const fs::path& path, uint64_t limit) {
  std::string text;
  read_blocks(path, [&](std::string_view block) {
    text += block;
    if (text.size() > limit) fail("{} is larger than {}", path.string(), format_bytes(limit));
  });
  return text;
}

bool has_size(const fs::path& path, uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

Files files_in(const fs::path& folder, int depth) {
  constexpr size_t kMaxFolderEntries = 100'000;
  Files files;
  size_t entries = 0;
  for (fs::recursive_directory_iterator it(folder, fs::directory_options::skip_permission_denied);
       it != fs::recursive_directory_iterator(); ++it) {
    if (++entries > kMaxFolderEntries) {
      fail("{} holds more than {} files; name the model itself", folder.string(),
           kMaxFolderEntries);
    }
    // Hidden names include macOS's "._model.gguf", which is no model.
    const bool is_hidden = it->path().filename().string().starts_with('.');
    if (is_hidden || it.depth() >= depth) it.disable_recursion_pending();
    std::error_code broken;
    if (!is_hidden && it->is_regular_file(broken)) {
      files.emplace(it->path().lexically_relative(folder), it->file_size(broken));
    }
  }
  return files;
}

std::vector<fs::path> subfolders(const fs::path& folder) {
  std::vector<fs::path> found;
  if (!fs::is_directory(folder)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory()) found.push_back(entry.path());
  }
  return found;
}

}  // namespace suri::hub
