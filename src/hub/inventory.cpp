#include "hub/inventory.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/plain_text.h"
#include "hub/conversions.h"
#include "hub/files.h"
#include "hub/repository_cache.h"
#include "hub/selection.h"
#include "hub/settings.h"
#include "hub/snapshot.h"
#include "hub/source.h"

namespace suri::hub {
namespace {

namespace fs = std::filesystem;

using Inventory = std::map<std::string, fs::path>;
using Holdings = std::vector<Holding>;

/// The first of these tags by which a source would pick `model` among a repository's files.
std::optional<std::string> tag_that_picks(const GgufModel& model, const Files& files,
                                          const std::string& repository) {
  for (const std::string& tag : {model.quant, model.parts.front()}) {
    if (tag.empty() || is_glob(tag) || tag.find(':') != tag.npos) continue;
    const std::vector<GgufModel> picked =
        find_gguf_models(files, repository, tag, Preference::for_running);
    if (!picked.empty() && picked.front().parts == model.parts) return tag;
  }
  return std::nullopt;
}

void add_downloads(const std::string& key, Holdings& found) {
  const std::optional<std::string> repository = RepositoryCache::repository_of(key);
  if (!repository) return;
  const RepositoryCache cache(*repository);
  Holdings models;
  // Of a file that several commits have, the newest counts.
  std::set<std::string> seen;
  Files known;
  for (const std::string& commit : cache.commits_of_models()) {
    const Snapshot snapshot(cache, commit);
    known.merge(snapshot.known_files());
    for (const GgufModel& model :
         find_gguf_models(snapshot.files(""), *repository, "", Preference::for_running)) {
      const std::string& file = model.parts.front();
      if (!model.is_whole() || !seen.insert(file).second) continue;
      models.push_back({.path = within(snapshot.folder(), file), .origin = key, .download = model});
    }
  }
  for (Holding& model : models) {
    const GgufModel& file = model.download;
    const auto is_rival = [&](const Holding& other) { return other.download.quant == file.quant; };
    const bool quant_names_it = !file.quant.empty() && std::ranges::count_if(models, is_rival) == 1;
    model.name = *repository + ':' + (quant_names_it ? file.quant : file.parts.front());
    // With no refs, nothing shows that the file is of the main branch.
    const std::optional<std::string> tag =
        cache.has_refs() ? tag_that_picks(file, known, *repository) : std::nullopt;
    model.source = tag ? *repository + ':' + *tag : os::to_text(model.path);
    found.push_back(model);
  }
}

void add_conversions(const std::string& origin, Holdings& found) {
  constexpr std::string_view kFolderPrefix = "folder--";
  std::string name;
  std::string file_stem;
  if (const std::optional<std::string> repository = RepositoryCache::repository_of(origin)) {
    name = *repository;
    file_stem = name.substr(name.find('/') + 1);
  } else if (origin.starts_with(kFolderPrefix)) {
    name = origin.substr(kFolderPrefix.size());
    file_stem = name.substr(0, name.rfind("--"));
  } else {
    return;
  }
  for (const ConversionSlot& slot : ConversionSlot::all_of(origin, file_stem)) {
    const std::optional<fs::path> file = slot.find_any_version();
    if (!file) continue;
    const std::string typed = slot.type().empty() ? name : name + ':' + slot.type();
    const bool is_taken = std::ranges::count(found, typed, &Holding::source) > 0;
    found.push_back({typed, is_taken ? os::to_text(*file) : typed, *file, origin, {}, slot});
  }
}

/// The ways in which a name may stand for a model, from the most exact to the least.
std::vector<std::function<bool(const Holding&)>> readings_of(const std::string& name) {
  // Ollama's clients add this tag.
  std::string plain = lower_case(name);
  if (plain.ends_with(":latest")) plain.resize(plain.rfind(':'));
  std::vector<std::function<bool(const Holding&)>> readings = {
      [name](const Holding& model) {
        return model.source == name || os::to_text(os::absolute(model.path)) == name;
      },
      [plain](const Holding& model) { return lower_case(model.name) == plain; },
      [plain](const Holding& model) { return lower_case(os::to_text(model.path.stem())) == plain; },
  };
  const std::optional<Source> source = parse_repository(name);
  if (!source || is_glob(source->tag)) return readings;
  const std::string origin = lower_case(RepositoryCache(source->location).key());
  const std::string& tag = source->tag;
  readings.emplace_back([origin, tag](const Holding& model) {
    if (lower_case(model.origin) != origin) return false;
    return model.slot ? model.slot->type() == upper_case(tag)
                      : tag.empty() || matches(model.download, tag);
  });
  readings.emplace_back([origin, tag](const Holding& model) {
    return tag.empty() && lower_case(model.origin) == origin;
  });
  return readings;
}

/// Other users and programs share the caches, and may be changing them.
template <class Read>
void unless_unreadable(const Read& read) {
  try {
    read();
  } catch (const std::runtime_error& error) {
    warn("passing over a part of the cache: {}", error.what());
  }
}

}  // namespace

std::vector<Holding> holdings() {
  Holdings found;
  const auto scan = [&](fs::path (*cache)(), void (*add)(const std::string&, Holdings&)) {
    unless_unreadable([&] {
      for (const fs::path& folder : subfolders(cache())) {
        unless_unreadable([&] { add(name_of(folder), found); });
      }
    });
  };
  scan(download_cache, add_downloads);
  scan(conversion_cache, add_conversions);
  std::ranges::stable_sort(found, {}, &Holding::name);
  return found;
}

std::optional<Holding> find_holding(const std::string& name, const std::vector<Holding>& all) {
  if (all.empty()) return std::nullopt;
  for (const auto& stands_for : readings_of(name)) {
    Holdings found;
    std::ranges::copy_if(all, std::back_inserter(found), stands_for);
    if (found.size() > 1) fail_ambiguous(name, found);
    if (!found.empty()) return found.front();
  }
  return std::nullopt;
}

void fail_ambiguous(const std::string& name, const std::vector<Holding>& meanings) {
  std::string names;
  for (const Holding& model : meanings) names += (names.empty() ? "" : ", ") + model.source;
  fail("{} stands for several models in the cache; choose among {}", name, names);
}

std::map<std::string, fs::path> inventory() {
  Inventory found;
  for (const Holding& model : holdings()) found.emplace(model.name, model.path);
  return found;
}

std::map<std::string, fs::path> inventory_of(const fs::path& folder) {
  Inventory found;
  try {
    for (const GgufModel& file : group_gguf_files(files_in(folder, /*depth=*/0))) {
      if (file.is_whole() && !is_accessory(file) && !is_draft_head(file))
        found.emplace(file.parts.front(), within(folder, file.parts.front()));
    }
  } catch (const std::runtime_error& error) {
    warn("passing over {}: {}", os::to_text(folder), error.what());
  }
  return found;
}

}  // namespace suri::hub
