#include "hub/repository_cache.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "hub/files.h"
#include "hub/settings.h"
#include "hub/text.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRepositoryPrefix = "models--";

/// How much of a file of `size` bytes is at `partial`.
uint64_t bytes_so_far(const fs::path& partial, uint64_t size) {
  std::error_code missing;
  const uint64_t present = fs::file_size(partial, missing);
  return missing ? 0 : std::min(present, size);
}

std::string folder_name(std::string repository) {
  return std::string(kRepositoryPrefix) + repository.replace(repository.find('/'), 1, "--");
}

}  // namespace

RepositoryCache::RepositoryCache(const std::string& repository)
    : repository_(repository),
      folder_(download_cache() / folder_name(repository)),
      locks_(folder_.parent_path() / ".locks" / folder_.filename()) {}

std::optional<std::string> RepositoryCache::repository_of(std::string_view key) {
  if (!key.starts_with(kRepositoryPrefix)) return std::nullopt;
  std::string repository(key.substr(kRepositoryPrefix.size()));
  const size_t gap = repository.find("--");
  if (gap == repository.npos) return std::nullopt;
  return repository.replace(gap, 2, "/");
}

fs::path RepositoryCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path RepositoryCache::blob(const RemoteFile& file) const {
  return folder_ / "blobs" / file.hash;
}

fs::path RepositoryCache::partial_blob(const RemoteFile& file) const {
  return blob(file) += ".incomplete";
}

std::string RepositoryCache::main_commit() const {
  const fs::path ref = folder_ / "refs" / "main";
  return fs::is_regular_file(ref) ? trimmed(read_file(ref, 1 << 16)) : "";
}

std::vector<std::string> RepositoryCache::commits() const {
  if (!fs::is_directory(folder_ / "snapshots")) return {};
  const std::string main = main_commit();
  std::set<std::pair<fs::file_time_type, std::string>, std::greater<>> newest_first;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots")) {
    const std::string commit = entry.path().filename();
    if (!entry.is_directory() || !is_hex(commit, 40)) continue;
    newest_first.emplace(commit == main ? fs::file_time_type::max() : entry.last_write_time(),
                         commit);
  }
  std::vector<std::string> commits;
  commits.reserve(newest_first.size());
  for (const auto& [time, commit] : newest_first) commits.push_back(commit);
  return commits;
}

void RepositoryCache::set_main(const std::string& commit) const {
  if (main_commit() == commit) return;
  try {
    const FileLock lock(locks_ / "refs.lock", [] {});
    fs::create_directories(folder_ / "refs");
    // Not in refs/, where anything left behind would be taken for a branch.
    AppendFile ref(folder_ / "main.incomplete");
    ref.clear();
    ref.append(commit);
    ref.publish(folder_ / "refs" / "main");
  } catch (const std::runtime_error& error) {
    // A read-only cache that holds the model is still of use.
    warn("cannot record the newest commit of {}: {}", repository_, error.what());
  }
}

void RepositoryCache::link(const RemoteFile& file, const fs::path& pointer) const {
  fs::create_directories(pointer.parent_path());
  fs::remove(pointer);
  std::error_code error;
  fs::create_symlink(blob(file).lexically_relative(pointer.parent_path()), pointer, error);
  // Where there are no links, as on exFAT, the layout has the file itself in the snapshot.
  if (error) fs::rename(blob(file), pointer);
}

void RepositoryCache::fetch(Client& client, const Listing& listing,
                            const std::vector<std::string>& paths, const Progress& progress) const {
  std::vector<std::string> missing;
  std::set<std::string> hashes_to_download;
  uint64_t total = 0;
  uint64_t needed = 0;
  for (const std::string& path : paths) {
    const RemoteFile& file = listing.files.at(path);
    if (has_size(snapshot(listing.commit) / path, file.size)) continue;
    if (file.hash.empty()) client.fail_unverifiable(path);
    missing.push_back(path);
    if (has_size(blob(file), file.size) || !hashes_to_download.insert(file.hash).second) continue;
    total += file.size;
    needed += file.size - bytes_so_far(partial_blob(file), file.size);
  }
  if (missing.empty()) return;

  // huggingface_hub takes a repository without snapshots/ for a damaged one.
  fs::create_directories(folder_ / "snapshots");
  fs::create_directories(folder_ / "blobs");
  const uint64_t free = fs::space(folder_ / "blobs").available;
  if (needed > free) {
    fail("{} needs {} of disk in {}, and {} is free; make room, or set HF_HUB_CACHE", repository_,
         format_bytes(needed), folder_.parent_path().string(), format_bytes(free));
  }

  const std::string task = "downloading " + repository_;
  const bool shows_progress = progress && total > 0;
  uint64_t done = 0;
  const auto report = [&](uint64_t of_this_file) {
    // Only the last call, after the last check, may say that everything is done.
    if (shows_progress) progress(task, std::min(done + of_this_file, total - 1), total);
  };
  for (const std::string& path : missing) {
    const RemoteFile& file = listing.files.at(path);
    const fs::path pointer = snapshot(listing.commit) / path;
    const FileLock lock(locks_ / (file.hash + ".lock"),
                        [&] { report(bytes_so_far(partial_blob(file), file.size)); });
    if (!has_size(pointer, file.size)) {
      if (!has_size(blob(file), file.size)) {
        client.download(listing, path, partial_blob(file), blob(file), report);
      }
      link(file, pointer);
    }
    if (hashes_to_download.erase(file.hash) != 0) done += file.size;
  }
  if (shows_progress) progress(task, total, total);
}

}  // namespace suri::hub
