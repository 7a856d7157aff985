#include "hub/storage.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/plain_text.h"
#include "hub/checkpoint_files.h"
#include "hub/companions.h"
#include "hub/repository_cache.h"
#include "hub/snapshot.h"
#include "hub/source.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

/// Names in the caches. Those in a snapshot may be links to blobs.
using Paths = std::set<fs::path>;

uint64_t bytes_of(const Paths& paths) {
  std::set<std::array<uint64_t, 2>> seen;
  uint64_t bytes = 0;
  for (const fs::path& path : paths) {
    const os::FileStatus status = os::FileStatus::of(path);
    if (seen.insert(status.identity).second) bytes += status.bytes;
  }
  return bytes;
}

/// Adds everything but folders, hidden files and broken links included. It follows no link.
void add_files_below(const fs::path& folder, int depth, Paths& found) {
  std::error_code missing;
  for (const fs::path& path : os::list_folder(folder, missing)) {
    if (os::is_symlink(path) || !os::is_directory(path, missing)) {
      found.insert(path);
    } else if (depth > 0) {
      add_files_below(path, depth - 1, found);
    }
  }
}

/// The files that `pick(snapshot)` names and that are there, over the snapshots of the main branch.
template <class Pick>
Paths downloads_of(const std::string& repository, const Pick& pick) {
  const RepositoryCache cache(repository);
  Paths found;
  for (const std::string& commit : cache.commits_of_models()) {
    if (os::is_symlink(cache.snapshot(commit))) continue;  // it leads out of the cache
    const Snapshot snapshot(cache, commit);
    const Files present = files_in(snapshot.folder(), kSnapshotDepth);
    for (const std::string& file : pick(snapshot)) {
      if (present.contains(file)) found.insert(within(snapshot.folder(), file));
    }
  }
  return found;
}

/// What a conversion would read, even if the checkpoint is only partly there.
std::vector<std::string> checkpoint_parts(const Snapshot& snapshot) {
  const Files& files = snapshot.present_files();
  std::vector<std::string> parts = side_files(files);
  const auto add = [&](const std::vector<std::string>& more) {
    parts.insert(parts.end(), more.begin(), more.end());
  };
  add(index_files(files));
  try {
    add(weight_files(snapshot.folder(), snapshot.known_files()));
    add(module_files(snapshot.folder()));
  } catch (const Error&) {
    // Without a sound index, the shards are known by their customary names.
    for (const auto& [file, size] : files) {
      if (file.starts_with("model-") && file.ends_with(".safetensors")) parts.push_back(file);
    }
  }
  return parts;
}

/// Every file that suri might have fetched.
std::vector<std::string> fetchable_files(const Snapshot& snapshot) {
  std::vector<std::string> files = checkpoint_parts(snapshot);
  files.emplace_back(kAdapterWeights);
  for (const auto& [file, size] : snapshot.present_files()) {
    if (is_gguf_name(file)) files.push_back(file);
  }
  return files;
}

std::vector<std::string> with_companions(const GgufModel& model, const Snapshot& snapshot) {
  std::vector<std::string> files = model.parts;
  for (const Companion kind : {Companion::projector, Companion::predictor}) {
    for (const GgufModel& companion :
         companions_in_repository(snapshot.known_files(), model.parts.front(), kind)) {
      files.insert(files.end(), companion.parts.begin(), companion.parts.end());
    }
  }
  return files;
}

Paths files_needed_by(const Holding& model) {
  const std::optional<std::string> repository = RepositoryCache::repository_of(model.origin);
  if (!model.slot) {
    return downloads_of(repository.value_or(""), [&](const Snapshot& snapshot) {
      return with_companions(model.download, snapshot);
    });
  }
  Paths files = repository ? downloads_of(*repository, checkpoint_parts) : Paths();
  for (const fs::path& file : model.slot->files()) files.insert(file);
  return files;
}

/// What a name asks to have removed.
struct RemovalTarget {
  std::string origin;
  std::vector<Holding> models;
  /// Whether a repository is named as a whole, with any downloads that make no whole model.
  bool is_whole_repository = false;
};

/// A tag such as Q4_K_M also fits UD-Q4_K_M, which must not be deleted for a file that is absent.
void refuse_a_lookalike(const std::string& name, const std::string& tag, const Holding& model) {
  const std::optional<std::string> repository = RepositoryCache::repository_of(model.origin);
  if (model.slot || !repository || model.source == name) return;
  const RepositoryCache cache(*repository);
  Files known;
  for (const std::string& commit : cache.commits_of_models())
    known.merge(Snapshot(cache, commit).known_files());
  const std::vector<GgufModel> meant =
      find_gguf_models(known, *repository, tag, Preference::for_running);
  if (!meant.empty() && meant.front().parts != model.download.parts)
    fail("{} is not in the cache, but {} is", name, model.source);
}

RemovalTarget target_of(const std::string& name, const std::vector<Holding>& all) {
  RemovalTarget target;
  std::optional<std::string> type;
  const fs::path path = os::to_path(name);
  const std::optional<Source> repository = parse_repository(name);
  std::error_code absent;
  // As in a source, a folder wins over a name that only resembles a model's.
  if (os::is_directory(path, absent) && std::ranges::count(all, name, &Holding::source) == 0) {
    target.origin = folder_origin(os::canonical(path));
  } else if (repository && repository->tag.empty()) {
    target = {RepositoryCache(repository->location).key(), {}, true};
  } else if (const std::optional<Holding> model = find_holding(name, all)) {
    if (repository) refuse_a_lookalike(name, repository->tag, *model);
    return {model->origin, {*model}};
  } else if (const size_t colon = name.rfind(':'); colon != name.npos) {
    const fs::path folder = os::to_path(name.substr(0, colon));
    if (os::is_directory(folder, absent)) target.origin = folder_origin(os::canonical(folder));
    type = upper_case(name.substr(colon + 1));
  }
  for (const Holding& model : all) {
    const bool has_type = !type || (model.slot && model.slot->type() == *type);
    if (model.origin == target.origin && has_type) target.models.push_back(model);
  }
  // Each of these was a download of its own, so each must be asked for.
  std::vector<Holding> downloads = target.models;
  std::erase_if(downloads, [](const Holding& model) { return model.slot.has_value(); });
  if (downloads.size() > 1) fail_ambiguous(name, downloads);
  // The repository's name may have been written in another letter case.
  if (target.models.empty() && target.is_whole_repository) {
    if (const std::optional<Holding> model = find_holding(name, all))
      return {model->origin, {*model}};
  }
  return target;
}

/// The file in `blobs` to which `path` is a link, if it is one.
std::optional<fs::path> blob_behind(const fs::path& path, const fs::path& blobs) {
  if (!os::is_symlink(path)) return std::nullopt;
  std::error_code error;
  const fs::path target = (path.parent_path() / os::read_symlink(path, error)).lexically_normal();
  if (error || !os::equivalent(target.parent_path(), blobs, error)) return std::nullopt;
  return blobs / target.filename();
}

/// The blobs to which only `doomed` links lead.
Paths orphaned_blobs(const RepositoryCache& cache, const Paths& doomed) {
  const fs::path blobs = cache.folder() / "blobs";
  Paths orphans;
  for (const fs::path& path : doomed) {
    if (const std::optional<fs::path> blob = blob_behind(path, blobs)) orphans.insert(*blob);
  }
  Paths links;
  add_files_below(cache.folder() / "snapshots", kSnapshotDepth + 1, links);
  for (const fs::path& path : links) {
    if (doomed.contains(path)) continue;
    if (const std::optional<fs::path> blob = blob_behind(path, blobs)) orphans.erase(*blob);
  }
  return orphans;
}

os::File claim(const fs::path& lock, const std::string& name, std::string_view work) {
  os::create_directories(lock.parent_path());
  std::optional<os::File> held = os::File::try_lock(lock);
  if (!held) fail("{} is being {}; try again when that has ended", name, work);
  return std::move(*held);
}

void remove_if_empty(const fs::path& folder) {
  std::error_code error;
  if (!os::is_symlink(folder) && os::list_folder(folder, error).empty() && !error)
    os::remove(folder, error);
}

/// Removes the folders below `root` that hold nothing, down to `depth` levels.
void remove_empty_folders(const fs::path& root, int depth) {
  if (depth == 0 || os::is_symlink(root)) return;
  for (const fs::path& folder : subfolders(root)) {
    remove_empty_folders(folder, depth - 1);
    remove_if_empty(folder);
  }
}

/// While any file is left, every snapshot's folder stays too: huggingface_hub takes a ref with no
/// snapshot for damage.
void tidy_downloads(const RepositoryCache& cache) {
  Paths left;
  for (const char* part : {"snapshots", "blobs"})
    add_files_below(cache.folder() / part, kSnapshotDepth + 1, left);
  if (!left.empty()) return;
  for (const char* part : {"snapshots", "blobs", "refs", "trees", ".suri", ".no_exist"})
    os::remove_all(cache.folder() / part);
  remove_if_empty(cache.folder());
}

void tidy_conversions(const RemovalTarget& target) {
  for (const Holding& model : target.models) {
    if (!model.slot) continue;
    std::error_code in_use;
    os::remove(model.slot->lock(), in_use);
    remove_empty_folders(model.slot->folder(), 1);
    remove_if_empty(model.slot->folder());
    remove_if_empty(model.slot->folder().parent_path());
  }
}

/// Returns the bytes that are freed.
uint64_t delete_files(const RemovalTarget& target, const std::string& name,
                      const std::vector<Holding>& all) {
  Paths doomed;
  std::vector<os::File> locks;
  for (const Holding& model : target.models) {
    if (model.slot) locks.push_back(claim(model.slot->lock(), name, "converted"));
    doomed.merge(files_needed_by(model));
  }
  const std::optional<std::string> repository = RepositoryCache::repository_of(target.origin);
  if (target.is_whole_repository && repository)
    doomed.merge(downloads_of(*repository, fetchable_files));
  for (const Holding& other : all) {
    if (other.origin != target.origin ||
        std::ranges::count(target.models, other.path, &Holding::path) > 0) {
      continue;
    }
    for (const fs::path& path : files_needed_by(other)) doomed.erase(path);
  }

  Paths contents;
  if (repository) {
    const RepositoryCache cache(*repository);
    contents = orphaned_blobs(cache, doomed);
    Paths blobs;
    if (target.is_whole_repository) add_files_below(cache.folder() / "blobs", 0, blobs);
    for (const fs::path& blob : blobs) {
      if (blob.extension() != ".incomplete") continue;
      locks.push_back(claim(cache.lock_of(os::to_text(blob.stem())), name, "downloaded"));
      contents.insert(blob);
    }
  }
  if (doomed.empty() && contents.empty() && target.models.empty()) {
    std::error_code absent;
    if (os::exists(os::to_path(name), absent))
      fail("{} is yours to delete; suri removes only what it has downloaded or converted", name);
    fail("{} is not in the cache; `suri list` shows what is", name);
  }

  Paths freed = contents;
  freed.insert(doomed.begin(), doomed.end());
  std::erase_if(freed, os::is_symlink);
  const uint64_t bytes = bytes_of(freed);
  // Blobs go first, so that an interruption leaves none that no link leads to.
  for (const Paths* paths : {&contents, &doomed}) {
    for (const fs::path& path : *paths) os::remove(path);
  }
  return bytes;
}

}  // namespace

uint64_t bytes_on_disk(const std::vector<Holding>& models) {
  Paths files;
  for (const Holding& model : models) {
    files.insert(model.path);
    try {
      files.merge(files_needed_by(model));
    } catch (const std::runtime_error&) {
      continue;  // another program is changing the cache
    }
  }
  return bytes_of(files);
}

Removal remove_holding(const std::string& name) {
  try {
    const std::vector<Holding> all = holdings();
    RemovalTarget target = target_of(name, all);
    const uint64_t bytes = delete_files(target, name, all);
    tidy_conversions(target);
    if (const std::optional<std::string> repository = RepositoryCache::repository_of(target.origin))
      tidy_downloads(RepositoryCache(*repository));
    return {std::move(target.models), bytes};
  } catch (const fs::filesystem_error& error) {
    fail("cannot remove {}: {}: {}", name, os::to_text(error.path1()), error.code().message());
  }
}

}  // namespace suri::hub
