#include "hub/hub.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "hub/client.h"
#include "hub/conversions.h"
#include "hub/digest.h"
#include "hub/documents.h"
#include "hub/files.h"
#include "hub/repository_cache.h"
#include "hub/selection.h"
#include "hub/settings.h"
#include "hub/source.h"
#include "hub/text.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kFolderDepth = 1;

struct Job {
  Source source;
  Preference preference;
  const Converter& converter;
  const Progress& progress;

  bool converts() const { return preference == Preference::for_running; }
  std::string type() const { return upper_case(source.tag); }
  /// Whether the tag can be a conversion's type, and so a folder's name.
  bool suits_checkpoint() const {
    return source.tag.empty() || (converts() && is_word(source.tag, "_") && source.tag.size() < 32);
  }
};

/// The GGUF model among `files` that the job wants, or nothing if it wants their checkpoint.
std::optional<GgufModel> choose(const Job& job, const FileNames& files) {
  const Source& source = job.source;
  const bool is_folder = source.kind == Source::Kind::folder;
  const bool may_use_checkpoint = has_checkpoint(files) && job.suits_checkpoint();
  // A GGUF file beside a local checkpoint may be from before the checkpoint last changed.
  if (may_use_checkpoint && (is_folder || !job.converts())) return std::nullopt;

  const std::vector<GgufModel> models = find_gguf_models(files, source.tag, job.preference);
  if (!models.empty()) {
    const GgufModel& best = models.front();
    if (is_glob(source.tag) && models.size() > 1) {
      fail("{} has several models that match {}, such as {} and {}", source.location, source.tag,
           best.parts.front(), models[1].parts.front());
    }
    if (!best.is_whole()) {
      fail("{} has only {} of the {} parts of {}", source.location, best.parts.size(),
           best.expected_parts, best.parts.front());
    }
    for (const GgufModel& other : models) {
      if (is_folder && !are_variants(best, other)) {
        fail("{} holds several models, such as {} and {}; name one file", source.location,
             best.parts.front(), other.parts.front());
      }
    }
    return best;
  }
  if (may_use_checkpoint) return std::nullopt;

  const std::string tags = list_tags(find_gguf_models(files, "", job.preference));
  if (!tags.empty()) fail("{} has no {}; it has {}", source.location, source.tag, tags);
  if (has_checkpoint(files)) {
    fail("{} is a safetensors checkpoint and has no {}; leave that out", source.location,
         source.tag);
  }
  fail("{} has no GGUF model, and no {} with {} or {}", source.location, kConfig, kWeights,
       kWeightIndex);
}

bool is_sharded(const FileNames& files) { return !files.contains(kWeights); }

/// The checkpoint's weight files. If it is sharded, its index must be in `folder` already.
std::vector<std::string> weight_files(const fs::path& folder, const FileNames& files) {
  if (!is_sharded(files)) return {kWeights};
  const FileNames shards = read_shard_names(folder / kWeightIndex);
  for (const std::string& shard : shards) {
    if (!files.contains(shard)) {
      fail("{} names '{}', which is missing", (folder / kWeightIndex).string(), shard);
    }
  }
  return {shards.begin(), shards.end()};
}

fs::path resolve_folder(const Job& job) {
  fs::path folder = job.source.location;
  const FileNames files = files_in(folder, kFolderDepth);
  if (const std::optional<GgufModel> gguf = choose(job, files)) return folder / gguf->parts.front();
  if (!job.converts()) return folder;

  std::vector<std::string> inputs = weight_files(folder, files);
  if (is_sharded(files)) inputs.emplace_back(kWeightIndex);
  for (const std::string& file : checkpoint_side_files(files)) inputs.push_back(file);
  std::string version;
  for (const std::string& file : inputs) {
    version += format("{} {} {}\n", file, fs::file_size(folder / file),
                      fs::last_write_time(folder / file).time_since_epoch().count());
  }
  const fs::path real = fs::canonical(folder);
  const std::string name = real.filename().string().substr(0, 128);
  return ConversionSlot(format("folder--{}--{}", name, fingerprint(real.string())), name,
                        job.type())
      .fill(version, folder, job.converter);
}

/// A job whose source is on the hub.
class RepositoryJob {
 public:
  explicit RepositoryJob(const Job& job) : job_(job), cache_(job.source.location) {}

  fs::path resolve() const {
    const std::string& repository = job_.source.location;
    const Offer cached = cached_offer();
    if (is_offline()) {
      if (cached) return cached();
      fail("{}{}{} is not in {}, and HF_HUB_OFFLINE is set", repository,
           job_.source.tag.empty() ? "" : ":", job_.source.tag, download_cache().string());
    }

    std::optional<Client> client;
    Listing listing;
    try {
      listing = client.emplace(repository).list(/*is_optional=*/cached != nullptr);
    } catch (const Error& error) {
      if (!cached) throw;
      warn("using the cached copy: {}", error.what());
      return cached();
    }
    return pull(*client, listing);
  }

 private:
  /// Gives the model without the network, converting it if need be.
  using Offer = std::function<fs::path()>;

  ConversionSlot slot() const {
    return {cache_.key(), fs::path(job_.source.location).filename(), job_.type()};
  }

  /// Another program may have fetched only part of a snapshot. With the files' names in the
  /// version, a conversion that lacked, say, the chat template is not taken for the full one.
  static std::string version(std::string commit, const FileNames& files) {
    for (const std::string& file : checkpoint_side_files(files)) commit += ' ' + file;
    return commit;
  }

  fs::path from_checkpoint(const std::string& commit, const FileNames& files) const {
    if (!job_.converts()) return cache_.snapshot(commit);
    return slot().fill(version(commit, files), cache_.snapshot(commit), job_.converter);
  }

  Offer cached_offer() const {
    for (const std::string& commit : cache_.commits()) {
      const fs::path snapshot = cache_.snapshot(commit);
      try {
        const FileNames files = files_in(snapshot, kSnapshotDepth);
        if (const std::optional<GgufModel> gguf = choose(job_, files)) {
          return [path = snapshot / gguf->parts.front()] { return path; };
        }
        weight_files(snapshot, files);
        return [=, this] { return from_checkpoint(commit, files); };
      } catch (const Error&) {
        continue;  // this snapshot lacks the model, or part of it
      }
    }
    if (!job_.converts() || !job_.suits_checkpoint()) return nullptr;
    const std::optional<fs::path> converted = slot().find_any_version();
    if (!converted) return nullptr;
    return [path = *converted] { return path; };
  }

  fs::path pull(Client& client, const Listing& listing) const {
    FileNames files;
    for (const auto& [path, file] : listing.files) files.insert(path);
    const fs::path snapshot = cache_.snapshot(listing.commit);

    if (const std::optional<GgufModel> gguf = choose(job_, files)) {
      cache_.fetch(client, listing, gguf->parts, job_.progress);
      cache_.set_main(listing.commit);
      return snapshot / gguf->parts.front();
    }

    if (job_.converts()) {
      if (auto converted = slot().find(version(listing.commit, files))) return *converted;
    }
    cache_.fetch(client, listing, {kConfig}, nullptr);
    job_.converter.check(snapshot / kConfig, job_.type());
    if (is_sharded(files)) cache_.fetch(client, listing, {kWeightIndex}, nullptr);
    // The weights go last, so that a snapshot that has them has everything.
    std::vector<std::string> paths = checkpoint_side_files(files);
    for (const std::string& file : weight_files(snapshot, files)) paths.push_back(file);
    cache_.fetch(client, listing, paths, job_.progress);
    cache_.set_main(listing.commit);
    return from_checkpoint(listing.commit, files);
  }

  const Job& job_;
  RepositoryCache cache_;
};

fs::path resolve(const std::string& text, Preference preference, const Converter& converter,
                 const Progress& progress) {
  try {
    const Job job{parse_source(text), preference, converter, progress};
    if (job.source.kind == Source::Kind::file) return job.source.location;
    if (job.source.kind == Source::Kind::folder) return resolve_folder(job);
    return RepositoryJob(job).resolve();
  } catch (const fs::filesystem_error& error) {
    fail("{}: {}", error.path1().empty() ? text : error.path1().string(), error.code().message());
  }
}

}  // namespace
}  // namespace suri::hub

namespace suri {

std::filesystem::path resolve_model(const std::string& source, const Converter& converter,
                                    const Progress& progress) {
  return hub::resolve(source, hub::Preference::for_running, converter, progress);
}

std::filesystem::path resolve_original(const std::string& source, const Converter& converter,
                                       const Progress& progress) {
  return hub::resolve(source, hub::Preference::for_converting, converter, progress);
}

}  // namespace suri
