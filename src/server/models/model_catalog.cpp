#include "server/models/model_catalog.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <thread>

#include "base/error.h"
#include "base/os/file_system.h"
#include "base/plain_text.h"
#include "server/http/http.h"
#include "suri/stored_models.h"

namespace suri::server {
namespace {

/// How long a file that was written in place must be left alone to count as finished.
constexpr std::chrono::milliseconds kQuietTime{250};

using ModelHandles = std::vector<ModelHandle>;

/// Without a stated context, each of several models gets at most this much. A model's own can be
/// so long that its cache would leave no room for any other.
constexpr int kSharedContext = 32768;

/// Clients add these affixes to a name by themselves.
std::string comparable_name(std::string_view name) {
  const std::string lower = lower_case(name);
  std::string_view core = lower;
  if (core.starts_with("hf.co/")) core.remove_prefix(6);
  for (const std::string_view suffix : {":latest", ".gguf"}) {
    if (core.ends_with(suffix)) core.remove_suffix(suffix.size());
  }
  return std::string(core);
}

bool has_own_name(const ServedModel& model, std::string_view name) {
  const std::string wanted = comparable_name(name);
  return comparable_name(model.name) == wanted ||
         std::ranges::count(model.aliases, wanted, comparable_name) > 0;
}

std::optional<std::string> shared_name(const ServedModel& model, const ServedModel& other) {
  for (const std::string& alias : model.aliases) {
    if (has_own_name(other, alias)) return alias;
  }
  return has_own_name(other, model.name) ? std::optional(model.name) : std::nullopt;
}

ModelHandle model_named(const ModelHandles& models, std::string_view name) {
  const std::string wanted = comparable_name(name);
  const auto is_wanted = [&](const std::string& known) { return comparable_name(known) == wanted; };
  ModelHandles others;
  for (const ModelHandle& model : models) {
    if (has_own_name(*model, name)) return model;
    const auto& names = model->other_names;
    if (std::any_of(names.begin(), names.end(), is_wanted)) others.push_back(model);
  }
  return others.size() == 1 ? others.front() : nullptr;
}

ModelHandles loadable(ModelHandles models) {
  std::erase_if(models, [](const ModelHandle& model) { return !model->problem.empty(); });
  return models;
}

/// A model that the user chose, or that has worked, keeps its place while it cannot be loaded, or
/// another would answer in its stead.
ModelHandle default_model(ModelHandles models, Purpose purpose, bool are_chosen) {
  const auto is_unknown = [](const ModelHandle& model) { return model->info.architecture.empty(); };
  if (!are_chosen) std::erase_if(models, is_unknown);
  for (const ModelHandle& model : models) {
    if (model->purpose == purpose || is_unknown(model)) return model;
  }
  return models.empty() ? nullptr : models.front();
}

std::string listed_names(const ModelHandles& models) {
  std::string text;
  for (const ModelHandle& model : loadable(models)) {
    text += (text.empty() ? "" : ", ") + model->name;
  }
  return text;
}

ServedModel served_file(const std::filesystem::path& file, const std::vector<std::string>& aliases,
                        const LoadOptions& options) {
  const std::string stem = os::to_text(file.stem());
  const std::filesystem::path path = os::absolute(file);
  return {aliases.empty() ? stem : aliases.front(),
          {stem},
          path,
          options,
          {FileStamp::of(path)},
          aliases};
}

std::vector<CachedModel> models_of_folder(const ModelFolder& folder) {
  if (folder.path.empty()) return {};
  std::vector<CachedModel> found = models_in(folder.path);
  if (!folder.with_subfolders) return found;
  std::error_code unreadable;
  std::vector<std::filesystem::path> entries = os::list_folder(folder.path, unreadable);
  std::ranges::sort(entries);
  for (const std::filesystem::path& entry : entries) {
    if (!os::is_directory(entry, unreadable)) continue;
    const std::string name = os::to_text(entry.filename());
    const std::vector<CachedModel> inside = models_in(entry);
    for (const CachedModel& model : inside) {
      found.push_back({inside.size() == 1 ? name : name + '/' + model.name, model.path});
    }
  }
  return found;
}

std::filesystem::path pull_served(const ModelSource& source, LoadOptions options,
                                  const Progress& progress) {
  options.progress = progress;
  return pull_for(source.source, options);
}

void add_facts(ServedModel& model, ModelInfo info, MemoryPlan plan) {
  model.info = std::move(info);
  model.plan = std::move(plan);
  model.last_sound_parts.assign(model.stamps.begin(),
                                model.stamps.begin() + std::ssize(model.info.files));
  model.purpose = purpose_of(model.info, model.plan);
  model.modified = model.stamps.front().modified / 1'000'000'000;
}

/// The files from which an adapter is read.
std::vector<std::filesystem::path> files_of_adapter(const std::filesystem::path& source) {
  std::error_code error;
  const bool is_folder = os::is_directory(source, error);
  if (!is_folder && source.extension() != ".safetensors" && source.extension() != ".json") {
    return {source};
  }
  const std::filesystem::path folder = is_folder ? source : source.parent_path();
  const bool names_weights = !is_folder && source.extension() == ".safetensors";
  return {names_weights ? source : folder / "adapter_model.safetensors",
          folder / "adapter_config.json"};
}

/// For what follows a model's first plan, which has warned of any projector that was left out.
LoadOptions as_inspected(LoadOptions options, const ModelInfo& info) {
  options.vision = !info.projector.empty();
  return options;
}

/// Reads the header of `model`, and stamps its files as they were before that.
ModelInfo inspect_and_stamp(ServedModel& model) {
  const std::string& draft = model.options.draft_model;
  model.stamps = stamp_again(model.stamps);
  ModelInfo info = Model::inspect(model.source(), model.options);
  // No later load may take a named projector for a repository, and start a download.
  if (std::string& named = model.options.projector; !named.empty()) {
    named = os::to_text(os::absolute(info.projector));
  }
  std::vector<std::filesystem::path> files = info.files;
  if (!draft.empty()) {
    std::ranges::copy(Model::inspect(draft, {.vision = false}).files, std::back_inserter(files));
  }
  if (!info.projector.empty() && info.projector != info.path) {
    model.last_projector = os::absolute(info.projector);
  }
  if (!model.last_projector.empty()) files.push_back(model.last_projector);
  for (const Adapter& adapter : model.options.adapters) {
    std::ranges::copy(files_of_adapter(os::to_path(adapter.source)), std::back_inserter(files));
  }
  if (std::ranges::equal(files, model.stamps, {}, {}, &FileStamp::path)) return info;
  // Only a header tells of the other parts, so it is read again once they are stamped.
  model.stamps.clear();
  for (const std::filesystem::path& file : files) model.stamps.push_back(FileStamp::of(file));
  return Model::inspect(model.source(), as_inspected(model.options, info));
}

/// A projector that was found, and not named, is passed over once it is gone or damaged. A model
/// that is itself the same must not lose its sight in that way.
void refuse_lost_sight(const ServedModel& model, const ModelInfo& now) {
  const bool is_lost = now.projector.empty() && !model.info.projector.empty();
  if (is_lost && model.stamps.front().has_contents_of(model.last_sound_parts.front())) {
    fail(
        "its projector {} is gone or cannot be read; put it back, or touch the model's file to "
        "serve it without one",
        os::to_text(model.info.projector));
  }
}

/// Throws if the files that `model` has just stamped may hold pieces of two versions. `earlier`
/// are its stamps before that.
void refuse_a_mixture(const ServedModel& model, const FileStamps& earlier) {
  const FileStamps& before = model.last_sound_parts;
  size_t same = 0;
  for (size_t i = 0; i < std::min(before.size(), model.stamps.size()); ++i) {
    same += model.stamps[i].has_contents_of(before[i]) ? 1 : 0;
  }
  if (same > 0 && same < before.size()) {
    throw Error(
        "only some parts have changed; replace the others, or touch them if they are right");
  }
  // A writer that does not truncate the file leaves it valid all along.
  if (!any_overwritten(before) && !any_overwritten(earlier)) return;
  std::this_thread::sleep_for(kQuietTime);
  if (!are_current(model.stamps)) throw Error("its file is still being written");
}

}  // namespace

std::string_view stated_value(const ModelInfo& info, std::string_view key) {
  for (const auto& [known, value] : info.metadata) {
    if (known == key) return value;
  }
  return {};
}

Purpose purpose_of(const ModelInfo& info, const MemoryPlan& plan) {
  const std::string_view pooling = stated_value(info, info.architecture + ".pooling_type");
  const bool is_encoder = plan.cache_tokens == 0;
  const bool has_classes =
      !stated_value(info, info.architecture + ".classifier.output_labels").empty();
  if (is_encoder && (pooling == "4" || has_classes)) return Purpose::ranking;
  // A decoder that names a pooling has been trained to embed.
  return is_encoder || (!pooling.empty() && pooling != "0") ? Purpose::embedding : Purpose::text;
}

std::string_view ServedModel::metadata(std::string_view key) const {
  return stated_value(info, key);
}

LoadOptions with_local_sources(LoadOptions options, const Progress& progress) {
  if (!options.draft_model.empty()) {
    options.draft_model = os::to_text(os::absolute(
        pull_for(options.draft_model, {.progress = progress, .draft_tokens = 0, .vision = false})));
  }
  for (Adapter& adapter : options.adapters) {
    adapter.source = os::to_text(os::absolute(pull_adapter(adapter.source, progress)));
  }
  options.progress = nullptr;
  return options;
}

std::pair<ModelHandle, Model> ModelCatalog::open_lone(
    const ModelSource& source, const LoadOptions& options, const Progress& progress,
    const std::function<Model(const std::string&, const LoadOptions&)>& load) {
  is_lone_ = true;
  options_ = options;
  const std::filesystem::path file = pull_served(source, options, progress);
  ServedModel served = served_file(file, source.aliases, options);
  // If a file changes during the load, these stamps are out of date for the first request.
  ModelInfo info = inspect_and_stamp(served);
  LoadOptions first = served.options;
  first.progress = progress;
  Model model = load(os::to_text(file), first);
  if (model.info().path != file) {
    // It was a later part of a split model, or an old conversion that has been redone.
    served = served_file(model.info().path, source.aliases, options);
    info = inspect_and_stamp(served);
  }
  served.other_names.push_back(source.source);
  add_facts(served, std::move(info), model.memory());
  if (!served.info.projector.empty()) served.abilities = Abilities::of(model.vocabulary());
  models_.push_back(std::make_shared<const ServedModel>(std::move(served)));
  return {models_.back(), std::move(model)};
}

void ModelCatalog::open_sources(const std::vector<ModelSource>& sources, const LoadOptions& options,
                                const Progress& progress) {
  options_ = options;
  LoadOptions settings = options;
  for (const ModelSource& source : sources) {
    ServedModel model =
        served_file(pull_served(source, options, progress), source.aliases, settings);
    model.other_names.push_back(source.source);
    const auto namesake = std::ranges::find_if(models_, [&](const ModelHandle& earlier) {
      return shared_name(model, *earlier).has_value();
    });
    if (namesake != models_.end()) {
      if (std::error_code error; os::equivalent((*namesake)->path, model.path, error)) continue;
      fail("{} and {} are both named \"{}\"; give one another name with -a", (*namesake)->source(),
           model.source(), shared_name(model, **namesake).value_or(""));
    }
    models_.insert(models_.begin(), examine_new(std::move(model)));
    // A draft model suits one vocabulary.
    settings.draft_model.clear();
  }
  announce("none of the models can be loaded");
}

void ModelCatalog::open_cache(const LoadOptions& options, const ModelFolder& folder) {
  if (!options.draft_model.empty()) throw Error("a draft model needs a model to go with; add -m");
  follows_cache_ = true;
  folder_ = folder;
  options_ = options;
  read_cache();
  if (is_managed_ && loadable(models_).empty()) return note_("models: none until one is pulled");
  announce(format("no model was given, and {} has none to serve; name one, or use `suri pull`",
                  folder.with_subfolders ? os::to_text(folder.path) : "the cache"));
}

void ModelCatalog::refresh() {
  for (const ModelHandle& model : models()) current(model, Broken::stays);
}

std::optional<std::string> ModelCatalog::outage() {
  if (!loadable(models()).empty()) return std::nullopt;
  if (follows_cache_) read_cache();
  if (is_managed_) return std::nullopt;  // it is ready to be given a model
  std::string cause = "the cache has no model";
  for (const ModelHandle& known : models()) {
    const ModelHandle model = current(known, Broken::is_tried_again);
    if (model->problem.empty()) return std::nullopt;
    cause = format("cannot load {}: {}", model->name, model->problem);
  }
  return cause;
}

std::vector<ModelHandle> ModelCatalog::list() {
  if (follows_cache_) read_cache();
  refresh();
  ModelHandles offered = loadable(models());
  std::stable_partition(offered.begin(), offered.end(),
                        [](const ModelHandle& model) { return model->purpose == Purpose::text; });
  return offered;
}

ModelHandle ModelCatalog::find(std::string_view name, Purpose purpose) {
  const auto search = [&](const ModelHandles& all) {
    return name.empty() ? default_model(all, purpose, !follows_cache_) : model_named(all, name);
  };
  // A new file may be made for another purpose.
  if (name.empty()) refresh();
  ModelHandle model = search(models());
  if (std::error_code error; follows_cache_ && (!model || !os::exists(model->path, error))) {
    read_cache();
    model = search(models());
  }
  if (!model && is_managed_) model = named(name);
  if (!model) {
    const ModelHandles all = models();
    if (all.size() != 1 || (is_managed_ && !name.empty())) {
      throw HttpError(404, format("model \"{}\" not found; this server has {}", name.substr(0, 200),
                                  loadable(all).empty() ? "none" : listed_names(all)));
    }
    model = all.front();
  }
  model = current(model, Broken::is_tried_again);
  if (model->problem.empty()) return model;
  throw HttpError(500, format("cannot load {}: {}", model->name, model->problem));
}

ModelHandle ModelCatalog::named(std::string_view name) {
  if (follows_cache_) read_cache();
  const ModelHandles all = models();
  if (ModelHandle model = model_named(all, name)) return model;
  // The tag that a model was pulled by, such as UD-Q4_K_XL, need not be the one that it is listed
  // by.
  constexpr size_t kLongestName = 512;
  if (name.size() > kLongestName) return nullptr;
  const std::optional<std::filesystem::path> stored = find_stored_model(std::string(name));
  if (!stored) return nullptr;
  const auto found = std::ranges::find(all, os::absolute(*stored), &ServedModel::path);
  return found == all.end() ? nullptr : *found;
}

std::vector<ModelHandle> ModelCatalog::models() const {
  const std::lock_guard lock(mutex_);
  return models_;
}

ServedModel ModelCatalog::examine(ServedModel model) const {
  const bool is_new = model.info.architecture.empty() && model.problem.empty();
  model.problem.clear();
  model.options.context = options_.context;
  try {
    const FileStamps earlier = model.stamps;
    ModelInfo info = inspect_and_stamp(model);
    refuse_a_mixture(model, earlier);
    refuse_lost_sight(model, info);
    MemoryPlan plan = Model::plan(model.source(), model.options);
    if (!is_lone_ && model.options.context == 0 && plan.context > kSharedContext) {
      model.options.context = kSharedContext;
      plan = Model::plan(model.source(), as_inspected(model.options, info));
    }
    // A file with a damaged tokenizer must not take the place of one that works.
    const bool has_projector = !info.projector.empty();
    if (!is_new || has_projector) {
      const Vocabulary vocabulary =
          Vocabulary::load(model.source(), as_inspected(model.options, info));
      model.abilities = has_projector ? std::optional(Abilities::of(vocabulary)) : std::nullopt;
    }
    add_facts(model, std::move(info), std::move(plan));
  } catch (const Error& error) {
    CancelScope::check();
    model.problem = error.what();
  }
  return model;
}

ModelHandle ModelCatalog::examine_new(ServedModel model) const {
  model = examine(std::move(model));
  if (!model.problem.empty()) {
    note_(format("suri: warning: cannot serve {}: {}", model.name, model.problem));
  }
  return std::make_shared<const ServedModel>(std::move(model));
}

ModelHandle ModelCatalog::current(const ModelHandle& model, Broken broken) {
  const auto is_settled = [broken](const ServedModel& version) {
    // What was wrong may have been a lack of memory, which can pass.
    return (version.problem.empty() || broken == Broken::stays) && are_current(version.stamps);
  };
  if (is_settled(*model)) return model;

  const std::lock_guard reading(reading_);
  ModelHandles all = models();
  const auto entry = std::find_if(all.begin(), all.end(), [&](const ModelHandle& other) {
    return other->path == model->path && other->name == model->name;
  });
  if (entry == all.end()) return model;
  ModelHandle old = *entry;
  if (is_settled(*old)) return old;
  const bool may_go_on = outlasts_its_files(*old);
  const FileStamps found = stamp_again(old->stamps);
  FileStamps& passed_over = passed_over_[old->path];
  const FileStamps& last_seen = passed_over.empty() ? old->stamps : passed_over;
  if (may_go_on && std::ranges::equal(found, last_seen, &FileStamp::is_only_relabelled)) {
    passed_over = found;
    return old;
  }
  const auto go_on = [&](std::string_view reason) {
    if (std::exchange(passed_over, found).empty()) {
      note_(format("suri: warning: {} stays as it was loaded: {}", old->name, reason));
    }
    return old;
  };

  ServedModel next = examine(*old);
  if (may_go_on && !next.problem.empty()) return go_on(next.problem);
  if (old->problem.empty() && !next.problem.empty()) {
    note_(format("suri: warning: cannot serve {}: {}", next.name, next.problem));
  }
  passed_over_.erase(old->path);
  if (next.stamps != old->stamps) loaded_.retire(*old);
  *entry = std::make_shared<const ServedModel>(std::move(next));
  const std::lock_guard lock(mutex_);
  models_ = all;
  return *entry;
}

bool ModelCatalog::outlasts_its_files(const ServedModel& model) const {
  return model.problem.empty() && !any_overwritten(model.stamps) && loaded_.has(model);
}

void ModelCatalog::read_cache() {
  const std::lock_guard reading(reading_);
  std::vector<CachedModel> files = models_of_folder(folder_);
  std::ranges::copy(cached_models(), std::back_inserter(files));
  std::map<std::string, int> stems;
  for (const CachedModel& file : files) ++stems[comparable_name(os::to_text(file.path.stem()))];

  const ModelHandles known = models();
  ModelHandles found;
  for (const CachedModel& file : files) {
    const bool shares_stem = stems[comparable_name(os::to_text(file.path.stem()))] > 1;
    ServedModel model = served_file(file.path, {}, options_);
    if (shares_stem) model.name = file.name;
    model.other_names.push_back(file.name);
    model.other_names.push_back(file.name.substr(0, file.name.find(':')));
    const auto same = std::find_if(known.begin(), known.end(), [&](const ModelHandle& old) {
      return old->path == model.path && old->name == model.name;
    });
    // NOLINTNEXTLINE(performance-move-const-arg): the model is taken by value.
    found.push_back(same != known.end() ? *same : examine_new(std::move(model)));
  }
  const std::lock_guard lock(mutex_);
  models_ = std::move(found);
}

void ModelCatalog::announce(std::string_view if_none) const {
  const std::string names = listed_names(models_);
  if (names.empty()) throw Error(std::string(if_none));
  note_("models: " + names);
}

}  // namespace suri::server
