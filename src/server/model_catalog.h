#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "suri/model.h"

namespace suri::server {

/// Writes a line to the server's log, from any thread.
using Note = std::function<void(std::string_view line)>;

/// A model as the command line names it.
struct ModelSource {
  std::string source;
  /// Empty for the stem of its file.
  std::string alias;

  bool operator==(const ModelSource&) const = default;
};

enum class Purpose { text, embedding, ranking };

/// A model that the server offers, whether or not it is loaded.
struct ServedModel {
  std::string name;
  /// Each of these reaches it too, unless it is another model's name or other name.
  std::vector<std::string> other_names;
  /// Absolute, so that it can never be taken for a repository to download.
  std::filesystem::path path;
  LoadOptions options;
  /// Why it cannot be loaded. If there is a reason, the rest is blank.
  std::string problem;

  ModelInfo info;
  /// What it takes, with the memory that was free when it was found.
  MemoryPlan plan;
  Purpose purpose = Purpose::text;
  /// Of its file, in Unix seconds.
  int64_t modified = 0;

  /// A value of `info.metadata`, or empty.
  std::string_view metadata(std::string_view key) const;
};

using ModelHandle = std::shared_ptr<const ServedModel>;

/// Returns `options` with any draft model downloaded, so that no later load can start a download.
LoadOptions with_local_draft(LoadOptions options, const Progress& progress);

/// The models that the server offers, and which of them a name means. A name from a request is only
/// ever compared with theirs. Once it is opened, any thread may use it.
class ModelCatalog {
 public:
  explicit ModelCatalog(Note note) : note_(std::move(note)) {}

  ModelHandle open_loaded(const Model& model, const std::string& alias, const LoadOptions& options);
  /// Later sources come first, as a later flag overrides an earlier one. Throws if a source cannot
  /// be found, if two have one name, or if none can be loaded.
  void open_sources(const std::vector<ModelSource>& sources, const LoadOptions& options,
                    const Progress& progress);
  /// Follows the cache from now on. Throws if it holds nothing that can be loaded.
  void open_cache(const LoadOptions& options);

  /// Whether `list` and `find` may read files.
  bool reads_files() const { return reads_files_; }
  /// Those that can be loaded. Clients take the first, so it is the one that `find` gives for text.
  std::vector<ModelHandle> list();
  /// With no name, the first that is made for `purpose`. Throws 404 for an unknown name, and 500
  /// for a model that cannot be loaded.
  ModelHandle find(std::string_view name, Purpose purpose = Purpose::text);

 private:
  std::vector<ModelHandle> models() const;
  /// Reads the header and plans the memory.
  ModelHandle examine(ServedModel model) const;
  ModelHandle examine_again(const ModelHandle& broken);
  void read_cache();
  void announce(std::string_view if_none) const;

  Note note_;
  bool reads_files_ = false;
  bool follows_cache_ = false;
  LoadOptions cache_options_;
  /// Held while files are read, which `mutex_` never is.
  std::mutex reading_;
  mutable std::mutex mutex_;
  std::vector<ModelHandle> models_;
};

}  // namespace suri::server
