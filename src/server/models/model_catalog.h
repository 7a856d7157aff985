#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/os/path.h"
#include "server/models/abilities.h"
#include "server/models/adapter_scales.h"
#include "server/models/file_stamp.h"
#include "suri/model.h"

namespace suri::server {

/// Writes a line to the server's log, from any thread.
using Note = std::function<void(std::string_view line)>;

/// A model as the command line names it.
struct ModelSource {
  std::string source;
  /// The first is its name. With none, that is the stem of its file.
  std::vector<std::string> aliases;

  bool operator==(const ModelSource&) const = default;
};

/// A folder whose GGUF files are offered. Its path is empty if there is none.
struct ModelFolder {
  std::filesystem::path path;
  /// Whether those one level down are too. One that is alone there also has its folder's name.
  bool with_subfolders = false;
};

enum class Purpose { text, embedding, ranking };

Purpose purpose_of(const ModelInfo& info, const MemoryPlan& plan);

/// Empty if the file has no such key.
std::string_view stated_value(const ModelInfo& info, std::string_view key);

/// One version of a model that the server offers, whether or not it is loaded.
struct ServedModel {
  std::string name;
  /// Each of these reaches it too, unless it is another model's name or other name.
  std::vector<std::string> other_names;
  /// Absolute, so that it can never be taken for a repository to download.
  std::filesystem::path path;
  LoadOptions options;
  /// Of its own files, then those of its draft model, projector and adapters, as they were when it
  /// was examined.
  FileStamps stamps;
  /// All the names that it was given, `name` included. They are as much its own as that is.
  std::vector<std::string> aliases;
  /// Of its own files, when it last could be loaded.
  FileStamps last_sound_parts;
  /// The last projector that it had in a file of its own, which is watched even while it is gone.
  std::filesystem::path last_projector;
  /// All its versions share these.
  std::shared_ptr<AdapterScales> adapter_scales = std::make_shared<AdapterScales>(options.adapters);
  /// Why it cannot be loaded. If there is a reason, the rest is blank or an earlier version's.
  std::string problem;

  ModelInfo info;
  /// What it takes, with the memory that was free when it was found.
  MemoryPlan plan;
  Purpose purpose = Purpose::text;
  /// Only for a model with a projector, since reading every model's tokenizer would be slow.
  std::optional<Abilities> abilities;
  /// Of its file, in Unix seconds.
  int64_t modified = 0;

  /// `path`, as the library takes it.
  std::string source() const { return os::to_text(path); }
  /// A value of `info.metadata`, or empty.
  std::string_view metadata(std::string_view key) const;
};

using ModelHandle = std::shared_ptr<const ServedModel>;

/// Returns `options` with any draft model and adapters downloaded, so that no later load can start
/// a download.
LoadOptions with_local_sources(LoadOptions options, const Progress& progress);

/// What the catalog needs of whoever loads its models. Each may be called from any thread.
struct LoadedModels {
  /// Whether this version is loaded and works.
  std::function<bool(const ServedModel&)> has;
  /// Gives this version no more requests.
  std::function<void(const ServedModel&)> retire;
};

/// The models that the server offers, and which of them a name means. A name from a request is only
/// ever compared with theirs. It follows their files as they change, so its methods may be slow.
/// Once it is opened, any thread may use it.
class ModelCatalog {
 public:
  ModelCatalog(Note note, LoadedModels loaded)
      : note_(std::move(note)), loaded_(std::move(loaded)) {}

  /// Offers only the model that `load` returns for the source's file.
  std::pair<ModelHandle, Model> open_lone(
      const ModelSource& source, const LoadOptions& options, const Progress& progress,
      const std::function<Model(const std::string&, const LoadOptions&)>& load);
  /// Later sources come first, as a later flag overrides an earlier one. Throws if a source cannot
  /// be found, if two have one name, or if none can be loaded.
  void open_sources(const std::vector<ModelSource>& sources, const LoadOptions& options,
                    const Progress& progress);
  /// Follows the cache from now on, and `folder` unless that is empty. Throws if they hold nothing
  /// that can be loaded.
  void open_cache(const LoadOptions& options, const ModelFolder& folder);

  /// Before `open_cache`. The cache may then be empty, and a lone model answers only to its names,
  /// since a client pulls a model when it is not found.
  void allow_management() { is_managed_ = true; }
  bool is_managed() const { return is_managed_; }
  const LoadOptions& options() const { return options_; }

  /// Examines each model whose files have changed.
  void refresh();
  /// Why no model at all can be loaded, if that is so.
  std::optional<std::string> outage();
  /// Those that can be loaded. Clients take the first, so it is the one that `find` gives for text.
  std::vector<ModelHandle> list();
  /// With no name, the first that is made for `purpose`. Throws 404 for an unknown name, and 500
  /// for a model that cannot be loaded.
  ModelHandle find(std::string_view name, Purpose purpose = Purpose::text);
  /// The model that has this very name, whether or not it can be loaded. Null if none has.
  ModelHandle named(std::string_view name);

 private:
  /// What becomes of a model that cannot be loaded, and whose files are as they were.
  enum class Broken { stays, is_tried_again };

  std::vector<ModelHandle> models() const;
  /// Reads the header and plans the memory.
  ServedModel examine(ServedModel model) const;
  ModelHandle examine_new(ServedModel model) const;
  /// The version of `model` that a request should get now.
  ModelHandle current(const ModelHandle& model, Broken broken);
  bool outlasts_its_files(const ServedModel& model) const;
  void read_cache();
  void announce(std::string_view if_none) const;

  Note note_;
  LoadedModels loaded_;
  bool is_lone_ = false;
  bool follows_cache_ = false;
  bool is_managed_ = false;
  ModelFolder folder_;
  LoadOptions options_;
  /// Held while files are read, which `mutex_` never is.
  std::mutex reading_;
  /// By a model's path, files that cannot or need not take the place of its loaded version. Under
  /// `reading_`.
  std::map<std::filesystem::path, FileStamps> passed_over_;
  mutable std::mutex mutex_;
  std::vector<ModelHandle> models_;
};

}  // namespace suri::server
