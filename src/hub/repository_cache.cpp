#include "hub/repository_cache.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/mapping.h"
#include "base/output_file.h"
#include "hub/documents.h"
#include "hub/files.h"
#include "hub/settings.h"
#include "hub/text.h"
#include "suri/cancel.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRepositoryPrefix = "models--";
constexpr uint64_t kMaxRefBytes = 1 << 16;
/// A smaller download takes no longer than a look at its start would.
constexpr uint64_t kLeastCheckedBytes = 1 << 16;
constexpr uint64_t kSlowToReadBytes = 1 << 28;

void make_way_for(const fs::path& path) {
  os::create_directories(path.parent_path());
  os::remove(path);
}

void write_whole(const fs::path& path, std::string_view text) {
  os::create_directories(path.parent_path());
  OutputFile file(path);
  file.append(text);
  file.publish();
}

/// How much of a file of `size` bytes is at `partial`.
uint64_t bytes_so_far(const fs::path& partial, uint64_t size) {
  std::error_code missing;
  const uint64_t present = os::file_size(partial, missing);
  return missing ? 0 : std::min(present, size);
}

std::string folder_name(std::string repository) {
  return std::string(kRepositoryPrefix) + repository.replace(repository.find('/'), 1, "--");
}

}  // namespace

RepositoryCache::RepositoryCache(const std::string& repository)
    : repository_(repository),
      folder_(within(download_cache(), folder_name(repository))),
      locks_(folder_.parent_path() / ".locks" / folder_.filename()) {}

std::optional<std::string> RepositoryCache::repository_of(std::string_view key) {
  if (!key.starts_with(kRepositoryPrefix)) return std::nullopt;
  std::string repository(key.substr(kRepositoryPrefix.size()));
  const size_t gap = repository.find("--");
  if (gap == repository.npos) return std::nullopt;
  return repository.replace(gap, 2, "/");
}

fs::path RepositoryCache::snapshot(const std::string& commit) const {
  return within(folder_, "snapshots/" + commit);
}

fs::path RepositoryCache::blob(const RemoteFile& file) const {
  return within(folder_, "blobs/" + file.hash);
}

fs::path RepositoryCache::partial_blob(const RemoteFile& file) const {
  return blob(file) += ".incomplete";
}

std::string RepositoryCache::main_commit() const {
  const fs::path ref = folder_ / "refs" / "main";
  return os::is_regular_file(ref) ? trimmed(read_file(ref, kMaxRefBytes)) : "";
}

std::vector<std::string> RepositoryCache::commits() const {
  if (!os::is_directory(folder_ / "snapshots")) return {};
  const std::string main = main_commit();
  std::set<std::pair<fs::file_time_type, std::string>, std::greater<>> newest_first;
  for (const fs::path& folder : subfolders(folder_ / "snapshots")) {
    const std::string commit = name_of(folder);
    if (!is_hex(commit, 40)) continue;
    newest_first.emplace(commit == main ? fs::file_time_type::max() : os::last_write_time(folder),
                         commit);
  }
  std::vector<std::string> commits;
  commits.reserve(newest_first.size());
  for (const auto& [time, commit] : newest_first) commits.push_back(commit);
  return commits;
}

std::map<std::string, std::string> RepositoryCache::refs() const {
  std::map<std::string, std::string> commits;
  if (!os::is_directory(folder_ / "refs")) return commits;
  for (const auto& [name, size] : files_in(folder_ / "refs", kSnapshotDepth)) {
    const std::string commit = trimmed(read_file(within(folder_ / "refs", name), kMaxRefBytes));
    if (is_hex(commit, 40)) commits[name] = commit;
  }
  return commits;
}

std::vector<std::string> RepositoryCache::commits_of_main() const {
  const std::map<std::string, std::string> branches = refs();
  const auto main = branches.find("main");
  if (main == branches.end()) return {};
  // A ref moves on and leaves its last snapshot unnamed. It was main's if suri recorded it, or if
  // no other branch has been fetched and it was there when main last moved.
  const bool is_only_branch = std::all_of(branches.begin(), branches.end(), [&](const auto& ref) {
    return ref.second == main->second;
  });
  const fs::file_time_type moved = os::last_write_time(folder_ / "refs" / "main");
  std::vector<std::string> found = commits();
  std::erase_if(found, [&](const std::string& commit) {
    if (commit == main->second || os::exists(own_record(commit))) return false;
    return !is_only_branch || os::last_write_time(snapshot(commit)) > moved;
  });
  return found;
}

void RepositoryCache::set_main(const std::string& commit) const {
  if (main_commit() == commit) return;
  try {
    write_whole(folder_ / "refs" / "main", commit);
  } catch (const std::runtime_error& error) {
    // A read-only cache that holds the model is still of use.
    warn("cannot record the newest commit of {}: {}", repository_, error.what());
  }
}

fs::path RepositoryCache::own_record(const std::string& commit) const {
  return within(folder_, ".suri/" + commit + ".json");
}

void RepositoryCache::record(const Listing& listing) const {
  try {
    const Files files = listing.sizes();
    const fs::path path = own_record(listing.commit);
    if (read_file_record(path) != files) write_whole(path, file_record(files));
  } catch (const std::runtime_error&) {
    return;  // the cache is read-only, and a snapshot can be judged without its record
  }
}

std::optional<Files> RepositoryCache::recorded_files(const std::string& commit) const {
  if (std::optional<Files> files = read_file_record(own_record(commit))) return files;
  return read_file_record(within(folder_, "trees/" + commit + ".json"));
}

bool RepositoryCache::is_known_absent(const std::string& commit, const std::string& path) const {
  return os::exists(within(folder_, ".no_exist/" + commit + '/' + path));
}

FileStart RepositoryCache::start_of(Client& client, const Listing& listing, const std::string& path,
                                    const std::function<void()>& while_waiting) const {
  const RemoteFile& file = listing.files.at(path);
  FileStart start{repository_ + '/' + path, file.size};
  for (const fs::path& copy : {within(snapshot(listing.commit), path), blob(file)}) {
    if (!has_size(copy, file.size)) continue;
    const auto mapping = std::make_shared<const Mapping>(Mapping::of_file(copy));
    start.read = [mapping](uint64_t count) {
      const std::span<const std::byte> bytes = mapping->bytes();
      return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size())
          .substr(0, count);
    };
    return start;
  }
  start.read = [&client, &listing, path, while_waiting](uint64_t count) {
    return client.read_start(listing, path, count, while_waiting);
  };
  return start;
}

std::optional<fs::path> RepositoryCache::earlier_copy(const Listing& listing,
                                                      const std::string& path) const {
  const RemoteFile& file = listing.files.at(path);
  for (const std::string& commit : commits()) {
    fs::path copy = within(snapshot(commit), path);
    if (!has_size(copy, file.size) || os::is_symlink(copy) ||
        os::access_error(copy, os::Access::read)) {
      continue;
    }
    // Nothing records such a file's hash, but reading it is far quicker than a download.
    if (file.size >= kSlowToReadBytes) inform("checking whether {} has changed", path);
    Digest digest = file.empty_digest();
    read_blocks(copy, [&](std::string_view block) {
      CancelScope::check();
      digest.add(block);
    });
    if (digest.hex() == file.hash) return copy;
  }
  return std::nullopt;
}

void RepositoryCache::place(const RemoteFile& file, const fs::path& pointer, bool is_new) const {
  make_way_for(pointer);
  std::error_code error;
  if (wants_symlinks()) {
    os::create_symlink(blob(file).lexically_relative(pointer.parent_path()), pointer, error);
    if (!error) return;
  }
  if (is_new) {
    os::rename(blob(file), pointer, error);
    if (!error) return;
  }
  duplicate(blob(file), pointer);
}

void RepositoryCache::fetch(Client& client, const Listing& listing,
                            const std::vector<std::string>& paths, const Progress& progress,
                            const HeaderCheck& check) const {
  std::vector<std::string> missing;
  std::set<std::string> hashes_to_download;
  std::map<std::string, fs::path> copies_by_hash;
  uint64_t total = 0;
  uint64_t needed = 0;
  for (const std::string& path : paths) {
    const RemoteFile& file = listing.files.at(path);
    if (!is_plain_path(path))
      fail("{} has a file named \"{}\", which this system does not allow", repository_, path);
    if (has_size(within(snapshot(listing.commit), path), file.size)) continue;
    if (file.hash.empty()) client.fail_unverifiable(path);
    missing.push_back(path);
    if (has_size(blob(file), file.size)) continue;
    if (const std::optional<fs::path> copy = earlier_copy(listing, path)) {
      copies_by_hash.emplace(file.hash, *copy);
      continue;
    }
    if (!hashes_to_download.insert(file.hash).second) continue;
    total += file.size;
    needed += file.size - bytes_so_far(partial_blob(file), file.size);
  }
  if (missing.empty()) return record(listing);

  const std::string task = "downloading " + repository_;
  const bool shows_progress = progress && total > 0;
  uint64_t done = 0;
  const auto report = [&](uint64_t of_this_file) {
    // Only the last call, after the last check, may say that everything is done.
    if (shows_progress) progress(task, std::min(done + of_this_file, total - 1), total);
  };
  if (check && needed >= kLeastCheckedBytes) {
    std::vector<FileStart> starts;
    starts.reserve(paths.size());
    for (const std::string& path : paths) {
      starts.push_back(start_of(client, listing, path, [&] { report(0); }));
    }
    check(starts);
  }

  // huggingface_hub takes a repository without snapshots/ for a damaged one.
  os::create_directories(folder_ / "snapshots");
  os::create_directories(folder_ / "blobs");
  const uint64_t free = os::space(folder_ / "blobs").available;
  if (needed > free) {
    throw unavailable("{} needs {} of disk in {}, and {} is free; make room, or set HF_HUB_CACHE",
                      repository_, format_bytes(needed), os::to_text(folder_.parent_path()),
                      format_bytes(free));
  }
  record(listing);
  for (const std::string& path : missing) {
    const RemoteFile& file = listing.files.at(path);
    const fs::path pointer = within(snapshot(listing.commit), path);
    const os::File lock =
        lock_file(lock_of(file.hash), [&] { report(bytes_so_far(partial_blob(file), file.size)); });
    if (!has_size(pointer, file.size)) {
      const auto copy = copies_by_hash.find(file.hash);
      if (has_size(blob(file), file.size)) {
        place(file, pointer, /*is_new=*/false);
      } else if (copy != copies_by_hash.end() && has_size(copy->second, file.size)) {
        make_way_for(pointer);
        duplicate(copy->second, pointer);
      } else {
        client.download(listing, path, partial_blob(file), blob(file), report);
        place(file, pointer, /*is_new=*/true);
      }
    }
    copies_by_hash[file.hash] = pointer;
    if (hashes_to_download.erase(file.hash) != 0) done += file.size;
  }
  if (shows_progress) progress(task, total, total);
}

}  // namespace suri::hub
