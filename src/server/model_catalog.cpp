#include "server/model_catalog.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <utility>

#include "server/concat.h"
#include "server/http.h"
#include "server/letter_case.h"

namespace suri::server {
namespace {

using ModelHandles = std::vector<ModelHandle>;

/// Without a stated context, each of several models gets at most this much. A model's own can be
/// so long that its cache would leave no room for any other.
constexpr int kSharedContext = 32768;

/// Clients add these affixes to a name by themselves.
std::string comparable_name(std::string_view name) {
  const std::string lower = ascii_lower(name);
  std::string_view core = lower;
  if (core.starts_with("hf.co/")) core.remove_prefix(6);
  for (const std::string_view suffix : {":latest", ".gguf"}) {
    if (core.ends_with(suffix)) core.remove_suffix(suffix.size());
  }
  return std::string(core);
}

ModelHandle model_named(const ModelHandles& models, std::string_view name) {
  const std::string wanted = comparable_name(name);
  const auto is_wanted = [&](const std::string& known) { return comparable_name(known) == wanted; };
  ModelHandles others;
  for (const ModelHandle& model : models) {
    if (is_wanted(model->name)) return model;
    const auto& names = model->other_names;
    if (std::any_of(names.begin(), names.end(), is_wanted)) others.push_back(model);
  }
  return others.size() == 1 ? others.front() : nullptr;
}

ModelHandles loadable(ModelHandles models) {
  std::erase_if(models, [](const ModelHandle& model) { return !model->problem.empty(); });
  return models;
}

ModelHandle default_model(const ModelHandles& all, Purpose purpose) {
  const ModelHandles models = loadable(all);
  for (const ModelHandle& model : models) {
    if (model->purpose == purpose) return model;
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

ServedModel served_file(const std::filesystem::path& file, const std::string& alias,
                        const LoadOptions& options) {
  const std::string stem = file.stem().string();
  return {alias.empty() ? stem : alias, {stem}, std::filesystem::absolute(file), options};
}

void add_facts(ServedModel& model, ModelInfo info, MemoryPlan plan) {
  model.info = std::move(info);
  model.plan = std::move(plan);
  // A decoder that names a pooling has been trained to embed.
  const std::string_view pooling = model.metadata(model.info.architecture + ".pooling_type");
  const bool is_encoder = model.plan.cache_tokens == 0;
  if (is_encoder || (!pooling.empty() && pooling != "0")) model.purpose = Purpose::embedding;
  const bool has_classes =
      !model.metadata(model.info.architecture + ".classifier.output_labels").empty();
  if (is_encoder && (pooling == "4" || has_classes)) model.purpose = Purpose::ranking;
  if (struct stat file{}; stat(model.path.c_str(), &file) == 0) model.modified = file.st_mtime;
}

}  // namespace

std::string_view ServedModel::metadata(std::string_view key) const {
  for (const auto& [known, value] : info.metadata) {
    if (known == key) return value;
  }
  return {};
}

LoadOptions with_local_draft(LoadOptions options, const Progress& progress) {
  if (!options.draft_model.empty()) {
    options.draft_model = std::filesystem::absolute(pull(options.draft_model, progress));
  }
  options.progress = nullptr;
  return options;
}

ModelHandle ModelCatalog::open_loaded(const Model& model, const std::string& alias,
                                      const LoadOptions& options) {
  ServedModel served = served_file(model.info().path, alias, options);
  add_facts(served, model.info(), model.memory());
  return models_.emplace_back(std::make_shared<const ServedModel>(std::move(served)));
}

void ModelCatalog::open_sources(const std::vector<ModelSource>& sources, const LoadOptions& options,
                                const Progress& progress) {
  LoadOptions settings = options;
  for (const ModelSource& source : sources) {
    ServedModel model = served_file(pull(source.source, progress), source.alias, settings);
    model.other_names.push_back(source.source);
    const auto namesake =
        std::find_if(models_.begin(), models_.end(), [&](const ModelHandle& earlier) {
          return comparable_name(earlier->name) == comparable_name(model.name);
        });
    if (namesake != models_.end()) {
      if (std::error_code error; equivalent((*namesake)->path, model.path, error)) continue;
      throw Error(concat((*namesake)->path.native(), " and ", model.path.native(),
                         " are both named \"", model.name, "\"; give one another name with -a"));
    }
    models_.insert(models_.begin(), examine(std::move(model)));
    // A draft model suits one vocabulary.
    settings.draft_model.clear();
  }
  reads_files_ = loadable(models_).size() < models_.size();
  announce("none of the models can be loaded");
}

void ModelCatalog::open_cache(const LoadOptions& options) {
  if (!options.draft_model.empty()) throw Error("a draft model needs a model to go with; add -m");
  follows_cache_ = reads_files_ = true;
  cache_options_ = options;
  read_cache();
  announce("no model was given, and the cache has none to serve; name one, or use `suri pull`");
}

std::vector<ModelHandle> ModelCatalog::list() {
  if (follows_cache_) read_cache();
  ModelHandles offered = loadable(models());
  std::stable_partition(offered.begin(), offered.end(),
                        [](const ModelHandle& model) { return model->purpose == Purpose::text; });
  return offered;
}

ModelHandle ModelCatalog::find(std::string_view name, Purpose purpose) {
  const auto search = [&](const ModelHandles& all) {
    return name.empty() ? default_model(all, purpose) : model_named(all, name);
  };
  ModelHandle model = search(models());
  if (std::error_code error; follows_cache_ && (!model || !exists(model->path, error))) {
    read_cache();
    model = search(models());
  }
  if (!model) {
    const ModelHandles all = models();
    if (all.size() != 1) {
      throw HttpError(404, concat("model \"", name.substr(0, 200), "\" not found; this server has ",
                                  loadable(all).empty() ? "none" : listed_names(all)));
    }
    model = all.front();
  }
  if (!model->problem.empty()) model = examine_again(model);
  if (model->problem.empty()) return model;
  throw HttpError(500, concat("cannot load ", model->name, ": ", model->problem));
}

std::vector<ModelHandle> ModelCatalog::models() const {
  const std::lock_guard lock(mutex_);
  return models_;
}

ModelHandle ModelCatalog::examine(ServedModel model) const {
  const std::string known_problem = std::exchange(model.problem, {});
  try {
    MemoryPlan plan = Model::plan(model.path, model.options);
    if (model.options.context == 0 && plan.context > kSharedContext) {
      model.options.context = kSharedContext;
      plan = Model::plan(model.path, model.options);
    }
    add_facts(model, Model::inspect(model.path, model.options), std::move(plan));
  } catch (const Error& error) {
    model.problem = error.what();
    if (known_problem.empty()) {
      note_(concat("suri: warning: cannot serve ", model.name, ": ", model.problem));
    }
  }
  return std::make_shared<const ServedModel>(std::move(model));
}

// The file may have been mended, or memory freed.
ModelHandle ModelCatalog::examine_again(const ModelHandle& broken) {
  const std::lock_guard reading(reading_);
  ModelHandles all = models();
  for (ModelHandle& model : all) {
    if (model->path != broken->path || model->name != broken->name) continue;
    if (!model->problem.empty()) model = examine(*model);
    const std::lock_guard lock(mutex_);
    models_ = all;
    return model;
  }
  return broken;
}

void ModelCatalog::read_cache() {
  const std::lock_guard reading(reading_);
  const std::vector<CachedModel> files = cached_models();
  std::map<std::string, int> stems;
  for (const CachedModel& file : files) ++stems[comparable_name(file.path.stem().native())];

  const ModelHandles known = models();
  ModelHandles found;
  for (const CachedModel& file : files) {
    const bool shares_stem = stems[comparable_name(file.path.stem().native())] > 1;
    ServedModel model = served_file(file.path, shares_stem ? file.name : "", cache_options_);
    model.other_names.push_back(file.name);
    model.other_names.push_back(file.name.substr(0, file.name.find(':')));
    const auto same = std::find_if(known.begin(), known.end(), [&](const ModelHandle& old) {
      return old->path == model.path && old->name == model.name;
    });
    found.push_back(same != known.end() ? *same : examine(std::move(model)));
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
