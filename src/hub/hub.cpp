#include "hub/hub.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "base/plain_text.h"
#include "hub/checkpoint_files.h"
#include "hub/client.h"
#include "hub/conversions.h"
#include "hub/digest.h"
#include "hub/files.h"
#include "hub/repository_cache.h"
#include "hub/selection.h"
#include "hub/settings.h"
#include "hub/snapshot.h"
#include "hub/source.h"
#include "hub/text.h"
#include "suri/cancel.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kFolderDepth = 1;

struct Job {
  Source source;
  Preference preference;
  const Converter& converter;
  HeaderCheck check_headers;
  Progress progress;

  bool converts() const { return preference == Preference::for_running; }
  std::string type() const { return upper_case(source.tag); }
  /// Whether the tag can be a conversion's type, and so a folder's name.
  bool suits_checkpoint() const {
    return source.tag.empty() || (converts() && is_word(source.tag, "_") && source.tag.size() < 32);
  }
};

/// The GGUF model among `files` that the job wants, or nothing if it wants their checkpoint.
std::optional<GgufModel> choose(const Job& job, const Files& files) {
  const Source& source = job.source;
  const bool is_folder = source.kind == Source::Kind::folder;
  const bool may_use_checkpoint = has_checkpoint(files) && job.suits_checkpoint();
  // A GGUF file beside a local checkpoint may be from before the checkpoint last changed.
  if (may_use_checkpoint && (is_folder || !job.converts())) return std::nullopt;

  const std::vector<GgufModel> models =
      find_gguf_models(files, source.location, source.tag, job.preference);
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

  const std::string tags = list_tags(find_gguf_models(files, source.location, "", job.preference));
  if (!tags.empty()) fail("{} has no {}; it has {}", source.location, source.tag, tags);
  if (has_checkpoint(files)) {
    fail("{} is a safetensors checkpoint and has no {}; leave that out", source.location,
         source.tag);
  }
  for (const auto& [file, size] : files) {
    if (is_gguf_name(file)) {
      fail("{} has no GGUF model, only files that go with one, such as {}", source.location, file);
    }
  }
  fail("{} has no GGUF model, and no {} with {} or {}", source.location, kConfig, kWeights,
       kWeightIndex);
}

/// The size and time of each file that a conversion of `folder` reads.
std::string folder_version(const fs::path& folder, const Files& files) {
  std::string version;
  for (const auto& names :
       {index_files(files), side_files(files), module_files(folder), weight_files(folder, files)}) {
    for (const std::string& file : names) {
      if (!fs::is_regular_file(folder / file)) continue;
      version += format("{} {} {}\n", file, fs::file_size(folder / file),
                        fs::last_write_time(folder / file).time_since_epoch().count());
    }
  }
  return version;
}

fs::path resolve_folder(const Job& job) {
  fs::path folder = job.source.location;
  const Files files = files_in(folder, kFolderDepth);
  if (const std::optional<GgufModel> gguf = choose(job, files)) return folder / gguf->parts.front();
  if (!job.converts()) return folder;

  const fs::path real = fs::canonical(folder);
  const std::string name = real.filename().string().substr(0, 128);
  const ConversionSlot slot(format("folder--{}--{}", name, fingerprint(real.string())), name,
                            job.type());
  fs::path converted = slot.fill(folder_version(folder, files), folder, job.converter);
  slot.remove_outdated();
  return converted;
}

/// A job whose source is on the hub.
class RepositoryJob {
 public:
  explicit RepositoryJob(const Job& job) : job_(job), cache_(job.source.location) {}

  fs::path resolve() const {
    std::string lack;
    const Offer cached = cached_offer(lack);
    if (is_offline()) {
      if (cached) return cached();
      fail("{}{}{} is not in {}, and HF_HUB_OFFLINE is set{}", job_.source.location,
           job_.source.tag.empty() ? "" : ":", job_.source.tag, download_cache().string(), lack);
    }
    const auto fall_back = [&](const Error& error) {
      if (!cached) fail("{}{}", error.what(), lack);
      fs::path path = cached();
      warn("using the cached copy, {}: {}", printable(path.filename().string()), error.what());
      return path;
    };

    std::optional<Client> client;
    Listing listing;
    try {
      listing = client.emplace(job_.source.location).list(/*is_optional=*/cached != nullptr);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      return fall_back(error);
    }
    try {
      return pull(*client, listing);
    } catch (const Unavailable& error) {
      return fall_back(error);
    }
  }

  /// `outdated`, or a new conversion if it is in this job's slot and the checkpoint is cached.
  fs::path renew(const fs::path& outdated) const {
    std::error_code missing;
    if (!fs::equivalent(outdated.parent_path().parent_path(), slot().folder(), missing))
      return outdated;
    for (const std::string& commit : cache_.commits_of_main()) {
      const Snapshot snapshot(cache_, commit);
      const Files files = snapshot.files("");
      if (!has_checkpoint(files)) continue;
      try {
        snapshot.require_whole_checkpoint(slot());
      } catch (const Error&) {
        continue;
      }
      snapshot.warn_of_unknown_prompts();
      return slot().fill(repository_version(commit, files), snapshot.folder(), job_.converter);
    }
    return slot().find_any_version().value_or(outdated);
  }

 private:
  /// Gives the model without the network, converting it if need be.
  using Offer = std::function<fs::path()>;

  ConversionSlot slot() const {
    return {cache_.key(), fs::path(job_.source.location).filename(), job_.type()};
  }

  fs::path from_checkpoint(const std::string& commit, const Files& files) const {
    if (!job_.converts()) return cache_.snapshot(commit);
    fs::path converted =
        slot().fill(repository_version(commit, files), cache_.snapshot(commit), job_.converter);
    slot().remove_outdated();
    return converted;
  }

  /// Null if there is none. If a checkpoint is only partly there, `lack` gets a clause to say so.
  Offer cached_offer(std::string& lack) const {
    for (const std::string& commit : cache_.commits_of_main()) {
      bool wants_checkpoint = false;
      try {
        const Snapshot snapshot(cache_, commit);
        const Files files = snapshot.files(job_.source.tag);
        if (const std::optional<GgufModel> gguf = choose(job_, files)) {
          return [path = snapshot.folder() / gguf->parts.front()] { return path; };
        }
        wants_checkpoint = true;
        snapshot.require_whole_checkpoint(slot());
        return [=, this] {
          snapshot.warn_of_unknown_prompts();
          return from_checkpoint(commit, files);
        };
      } catch (const Error& error) {
        if (wants_checkpoint && lack.empty()) lack = format("; {}", error.what());
      }
    }
    if (!job_.converts() || !job_.suits_checkpoint()) return nullptr;
    const std::optional<fs::path> converted = slot().find_any_version();
    if (!converted) return nullptr;
    return [path = *converted] { return path; };
  }

  fs::path pull(Client& client, const Listing& listing) const {
    const Files files = listing.sizes();
    if (const std::optional<GgufModel> gguf = choose(job_, files)) {
      cache_.fetch(client, listing, gguf->parts, job_.progress, job_.check_headers);
      cache_.set_main(listing.commit);
      return cache_.snapshot(listing.commit) / gguf->parts.front();
    }
    if (!job_.converts() || !slot().find(repository_version(listing.commit, files))) {
      fetch_checkpoint(client, listing, files);
      cache_.set_main(listing.commit);
    }
    return from_checkpoint(listing.commit, files);
  }

  /// The smallest files come first, since they may show that the others are of no use.
  void fetch_checkpoint(Client& client, const Listing& listing, const Files& files) const {
    const fs::path snapshot = cache_.snapshot(listing.commit);
    cache_.fetch(client, listing, {kConfig}, nullptr);
    job_.converter.check(snapshot / kConfig, job_.type());
    cache_.fetch(client, listing, index_files(files), nullptr);
    require_essential_files(job_.source.location, snapshot, files);

    std::vector<std::string> settings = side_files(files);
    for (const std::string& file : module_files(snapshot)) {
      if (files.contains(file)) settings.push_back(file);
    }
    cache_.fetch(client, listing, settings, job_.progress);
    const std::vector<std::string> weights = weight_files(snapshot, files);
    const auto is_cached = [&](const std::string& file) { return fs::exists(snapshot / file); };
    if (!std::all_of(weights.begin(), weights.end(), is_cached))
      job_.converter.check_settings(snapshot);
    cache_.fetch(client, listing, weights, job_.progress);
  }

  const Job& job_;
  RepositoryCache cache_;
};

/// Returns `work()`, with what the file system throws as an `Error`.
template <class Work>
fs::path naming_files(const std::string& source, const Work& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail("{}: {}", error.path1().empty() ? source : error.path1().string(), error.code().message());
  }
}

fs::path resolve(const std::string& text, Preference preference, const Converter& converter,
                 const HeaderCheck& check, const Progress& progress) {
  return naming_files(text, [&]() -> fs::path {
    const Job job{parse_source(text), preference, converter, check, progress};
    if (job.source.kind == Source::Kind::file) return job.source.location;
    if (job.source.kind == Source::Kind::folder) return resolve_folder(job);
    return RepositoryJob(job).resolve();
  });
}

fs::path renew(const fs::path& file, const Converter& converter) {
  const fs::path stamp = file.parent_path();
  const fs::path slot = stamp.parent_path();
  const std::optional<std::string> repository =
      RepositoryCache::repository_of(slot.parent_path().filename().string());
  // The conversion of a local folder does not say where the folder is.
  if (!ConversionSlot::is_outdated(stamp) || !repository) return file;
  const Source source{Source::Kind::repository, *repository, ConversionSlot::type_of(slot)};
  const Job job{source, Preference::for_running, converter};
  return naming_files(file, [&] { return RepositoryJob(job).renew(file); });
}

}  // namespace
}  // namespace suri::hub

namespace suri {

std::filesystem::path resolve_model(const std::string& source, const Converter& converter,
                                    const HeaderCheck& check, const Progress& progress) {
  return hub::resolve(source, hub::Preference::for_running, converter, check, progress);
}

std::filesystem::path resolve_original(const std::string& source, const Converter& converter,
                                       const HeaderCheck& check, const Progress& progress) {
  return hub::resolve(source, hub::Preference::for_converting, converter, check, progress);
}

std::filesystem::path renew_conversion(const std::filesystem::path& file,
                                       const Converter& converter) {
  return hub::renew(file, converter);
}

}  // namespace suri
