#include "hub/files.h"

#include <chrono>
#include <utility>

#include "base/error.h"
#include "hub/pause.h"

namespace suri::hub {

namespace fs = std::filesystem;

os::File lock_file(const fs::path& path, const std::function<void()>& while_waiting) {
  fs::create_directories(path.parent_path());
  while (true) {
    if (std::optional<os::File> lock = os::File::try_lock(path)) return std::move(*lock);
    while_waiting();
    pause_for(std::chrono::milliseconds(100));
  }
}

void read_blocks(const fs::path& path, const std::function<void(std::string_view)>& take) {
  const os::File file = os::File::open(path);
  std::string buffer(1 << 18, '\0');
  for (std::string_view block; !(block = file.read(buffer)).empty();) take(block);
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
