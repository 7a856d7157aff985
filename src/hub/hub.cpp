#include "hub/hub.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "hub/checkpoint_files.h"
#include "hub/choice.h"
#include "hub/client.h"
#include "hub/companions.h"
#include "hub/conversions.h"
#include "hub/files.h"
#include "hub/inventory.h"
#include "hub/repository_cache.h"
#include "hub/settings.h"
#include "hub/snapshot.h"
#include "hub/source.h"
#include "suri/cancel.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kFolderDepth = 1;

struct Job {
  Wish wish;
  const Converter& converter;
  HeaderCheck check_headers;
  Progress progress;
  CompanionCheck check_companion;
};

/// What the job wants of a checkpoint's conversion.
fs::path from_conversion(const Job& job, const fs::path& model) {
  if (job.wish.target != Target::projector) return model;
  if (std::optional<fs::path> projector = companion_beside(model, Companion::projector))
    return *projector;
  fail("{} has no projector", job.wish.source.location);
}

/// The size and time of each file that a conversion of `folder` reads.
std::string folder_version(const fs::path& folder, const Files& files) {
  std::string version;
  for (const auto& names :
       {index_files(files), side_files(files), module_files(folder), weight_files(folder, files)}) {
    for (const std::string& file : names) {
      const fs::path path = within(folder, file);
      if (!os::is_regular_file(path)) continue;
      version += format("{} {} {}\n", file, os::file_size(path),
                        os::last_write_time(path).time_since_epoch().count());
    }
  }
  return version;
}

fs::path resolve_folder(const Job& job) {
  fs::path folder = os::to_path(job.wish.source.location);
  const Files files = files_in(folder, kFolderDepth);
  if (const std::optional<Choice> choice = choose(job.wish, files))
    return within(folder, choice->result);
  if (!job.wish.converts()) return folder;

  const fs::path real = os::canonical(folder);
  const ConversionSlot slot(folder_origin(real), short_name(real), job.wish.type());
  const fs::path converted = slot.fill(folder_version(folder, files), folder, job.converter);
  slot.remove_outdated();
  return from_conversion(job, converted);
}

/// A job whose source is on the hub.
class RepositoryJob {
 public:
  explicit RepositoryJob(const Job& job)
      : job_(job), wish_(job.wish), cache_(job.wish.source.location) {}

  fs::path resolve() const {
    std::string lack;
    const Offer cached = cached_offer(lack);
    if (is_offline()) {
      if (cached) return cached();
      fail("{}{}{} is not in {}, and HF_HUB_OFFLINE is set{}", wish_.source.location,
           wish_.source.tag.empty() ? "" : ":", wish_.source.tag, os::to_text(download_cache()),
           lack);
    }
    const auto fall_back = [&](const Error& error) {
      if (!cached) fail("{}{}", error.what(), lack);
      fs::path path = cached();
      warn("using the cached copy, {}: {}", printable(name_of(path)), error.what());
      return path;
    };

    std::optional<Client> client;
    Listing listing;
    try {
      listing = client.emplace(wish_.source.location).list(/*is_optional=*/cached != nullptr);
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
    if (!os::equivalent(outdated.parent_path().parent_path(), slot().folder(), missing))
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
    const std::string& repository = wish_.source.location;
    return {cache_.key(), repository.substr(repository.find('/') + 1), wish_.type()};
  }

  fs::path from_checkpoint(const std::string& commit, const Files& files) const {
    if (!wish_.converts()) return cache_.snapshot(commit);
    const fs::path converted =
        slot().fill(repository_version(commit, files), cache_.snapshot(commit), job_.converter);
    slot().remove_outdated();
    return from_conversion(job_, converted);
  }

  /// Null if there is none. If a checkpoint is only partly there, `lack` gets a clause to say so.
  Offer cached_offer(std::string& lack) const {
    for (const std::string& commit : cache_.commits_of_main()) {
      bool is_worth_telling = false;
      try {
        const Snapshot snapshot(cache_, commit);
        const bool wants_model = wish_.target == Target::model || wish_.target == Target::original;
        const Files files =
            wants_model ? snapshot.files(wish_.source.tag) : snapshot.present_files();
        is_worth_telling = wants_model && is_peft_adapter(files);
        if (const std::optional<Choice> choice = choose(wish_, files)) {
          return [=, this] {
            warn_of_missing_projector(snapshot, choice->result);
            return path_of(*choice, commit);
          };
        }
        is_worth_telling = true;
        snapshot.require_whole_checkpoint(slot());
        return [=, this] {
          snapshot.warn_of_unknown_prompts();
          return from_checkpoint(commit, files);
        };
      } catch (const Error& error) {
        if (is_worth_telling && lack.empty()) lack = format("; {}", error.what());
      }
    }
    if (!wish_.converts() || !wish_.suits_checkpoint()) return nullptr;
    const std::optional<fs::path> converted = slot().find_any_version();
    if (!converted) return nullptr;
    return [this, path = *converted] { return from_conversion(job_, path); };
  }

  fs::path path_of(const Choice& choice, const std::string& commit) const {
    return choice.result.empty() ? cache_.snapshot(commit)
                                 : within(cache_.snapshot(commit), choice.result);
  }

  void warn_of_missing_projector(const Snapshot& snapshot, const std::string& model) const {
    constexpr Companion kKind = Companion::projector;
    if (!job_.check_companion || snapshot.companion(model, kKind) ||
        companions_in_repository(snapshot.known_files(), model, kKind).empty() ||
        !job_.check_companion(within(snapshot.folder(), model), kKind)) {
      return;
    }
    warn(
        "{} will not take images: its projector is not in the cache; run `suri pull` with the "
        "network, or add --no-mmproj",
        wish_.source.location);
  }

  /// The model is of use without it, so a failure only gives a warning.
  void fetch_companion(Client& client, const Listing& listing, const std::string& model,
                       Companion kind) const {
    const std::vector<GgufModel> found = companions_in_repository(listing.sizes(), model, kind);
    if (found.empty()) return;
    const HeaderCheck check =
        job_.check_companion(within(cache_.snapshot(listing.commit), model), kind);
    if (!check) return;
    // What the caller's function throws is a wish to stop.
    bool is_reporting = false;
    const auto progress = [&](std::string_view task, uint64_t done, uint64_t total) {
      is_reporting = true;
      if (job_.progress) job_.progress(task, done, total);
      is_reporting = false;
    };
    try {
      cache_.fetch(client, listing, found.front().parts, progress, check);
    } catch (const Cancelled&) {
      throw;
    } catch (const std::runtime_error& error) {
      if (is_reporting) throw;
      warn("going on without {}{}: {}", printable(found.front().parts.front()),
           kind == Companion::projector ? ", which reads images" : "", error.what());
    }
  }

  fs::path pull(Client& client, const Listing& listing) const {
    const Files files = listing.sizes();
    if (const std::optional<Choice> choice = choose(wish_, files)) {
      cache_.fetch(client, listing, choice->files, job_.progress,
                   choice->result.empty() ? HeaderCheck() : job_.check_headers);
      cache_.set_main(listing.commit);
      for (const Companion kind : {Companion::projector, Companion::predictor}) {
        if (job_.check_companion) fetch_companion(client, listing, choice->result, kind);
      }
      return path_of(*choice, listing.commit);
    }
    if (!wish_.converts() || !slot().find(repository_version(listing.commit, files))) {
      fetch_checkpoint(client, listing, files);
      cache_.set_main(listing.commit);
    }
    return from_checkpoint(listing.commit, files);
  }

  /// The smallest files come first, since they may show that the others are of no use.
  void fetch_checkpoint(Client& client, const Listing& listing, const Files& files) const {
    const fs::path snapshot = cache_.snapshot(listing.commit);
    cache_.fetch(client, listing, {kConfig}, nullptr);
    job_.converter.check(snapshot / kConfig, wish_.type());
    cache_.fetch(client, listing, index_files(files), nullptr);
    require_essential_files(wish_.source.location, snapshot, files);

    std::vector<std::string> settings = side_files(files);
    for (const std::string& file : module_files(snapshot)) {
      if (files.contains(file)) settings.push_back(file);
    }
    cache_.fetch(client, listing, settings, job_.progress);
    const std::vector<std::string> weights = weight_files(snapshot, files);
    const auto is_cached = [&](const std::string& file) {
      return is_plain_path(file) && os::exists(within(snapshot, file));
    };
    if (!std::all_of(weights.begin(), weights.end(), is_cached))
      job_.converter.check_settings(snapshot);
    cache_.fetch(client, listing, weights, job_.progress);
  }

  const Job& job_;
  const Wish& wish_;
  RepositoryCache cache_;
};

/// Returns `work()`, with what the file system throws as an `Error`.
template <class Work>
auto naming_files(const std::string& source, const Work& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail("{}: {}", error.path1().empty() ? source : os::to_text(error.path1()),
         error.code().message());
  }
}

/// Some names that lists show are no path and no repository, such as a file's stem.
Source source_or_listed_model(const std::string& text, Target target) {
  try {
    return parse_source(text);
  } catch (const Error&) {
    if (target != Target::model && target != Target::original) throw;
    const std::optional<Holding> listed = find_holding(text, holdings());
    if (!listed) throw;
    return {Source::Kind::file, os::to_text(listed->path)};
  }
}

fs::path resolve(const std::string& text, Target target, const Converter& converter,
                 const HeaderCheck& check, const Progress& progress,
                 const CompanionCheck& companions = {}) {
  return naming_files(text, [&]() -> fs::path {
    const Job job{
        {source_or_listed_model(text, target), target}, converter, check, progress, companions};
    const Source& source = job.wish.source;
    if (source.kind == Source::Kind::repository) return RepositoryJob(job).resolve();
    if (source.kind == Source::Kind::file || (target == Target::adapter && source.tag.empty()))
      return os::to_path(source.location);
    return resolve_folder(job);
  });
}

fs::path renew(const fs::path& file, const Converter& converter) {
  const fs::path stamp = file.parent_path();
  const fs::path slot = stamp.parent_path();
  const std::optional<std::string> repository =
      RepositoryCache::repository_of(name_of(slot.parent_path()));
  // The conversion of a local folder does not say where the folder is.
  if (!ConversionSlot::is_outdated(stamp) || !repository) return file;
  const Source source{Source::Kind::repository, *repository, ConversionSlot::type_of(slot)};
  const Job job{{source, Target::model}, converter};
  return naming_files(os::to_text(file), [&] { return RepositoryJob(job).renew(file); });
}

std::optional<fs::path> companion_of(const fs::path& model, Companion kind) {
  fs::path path = os::absolute(model);
  // Only if need be, since that would also take a separator from the start of \\server\share.
  if (std::ranges::any_of(path, [](const fs::path& part) { return part == "." || part == ".."; }))
    path = path.lexically_normal();
  for (fs::path folder = path.parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    const std::optional<std::string> repository =
        RepositoryCache::repository_of(name_of(folder.parent_path().parent_path()));
    if (!repository) continue;
    const RepositoryCache cache(*repository);
    const std::string commit = name_of(folder);
    if (std::error_code missing; !os::equivalent(folder, cache.snapshot(commit), missing)) continue;
    return Snapshot(cache, commit)
        .companion(os::to_generic_text(path.lexically_relative(folder)), kind);
  }
  return companion_beside(model, kind);
}

}  // namespace
}  // namespace suri::hub

namespace suri {

std::filesystem::path resolve_model(const std::string& source, const Converter& converter,
                                    const HeaderCheck& check, const Progress& progress,
                                    const CompanionCheck& companions) {
  return hub::resolve(source, hub::Target::model, converter, check, progress, companions);
}

std::filesystem::path resolve_original(const std::string& source, const Converter& converter,
                                       const HeaderCheck& check, const Progress& progress) {
  return hub::resolve(source, hub::Target::original, converter, check, progress);
}

std::filesystem::path resolve_projector(const std::string& source, const Converter& converter,
                                        const HeaderCheck& check, const Progress& progress) {
  return hub::resolve(source, hub::Target::projector, converter, check, progress);
}

std::filesystem::path resolve_adapter(const std::string& source, const HeaderCheck& check,
                                      const Progress& progress) {
  return hub::resolve(source, hub::Target::adapter, {}, check, progress);
}

std::optional<std::filesystem::path> find_companion(const std::filesystem::path& model,
                                                    Companion kind) {
  return hub::naming_files(os::to_text(model), [&] { return hub::companion_of(model, kind); });
}

std::filesystem::path renew_conversion(const std::filesystem::path& file,
                                       const Converter& converter) {
  return hub::renew(file, converter);
}

}  // namespace suri
