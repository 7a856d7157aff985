#pragma once

// The models that have been downloaded or converted. Nothing here uses the network.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace suri {

struct StoredModel {
  /// As a source, it stands for this very model. Most are like "owner/repo:Q4_K_M".
  std::string name;
  std::filesystem::path path;
  /// With its projector, its older versions and the checkpoint that it was converted from.
  uint64_t disk_bytes = 0;
};

struct StoredModels {
  std::vector<StoredModel> models;
  /// What several of them share counts once.
  uint64_t disk_bytes = 0;
};

/// The GGUF models that are whole in the cache.
StoredModels stored_models();

/// The file of the one that `name` stands for. That may be its name, its path, its file's stem, or
/// the repository and any tag that would fetch it. Throws if it stands for several.
std::optional<std::filesystem::path> find_stored_model(const std::string& name);

/// Deletes the model that `name` stands for, and all that only it needed. A repository or a local
/// folder with no tag stands for all its conversions. Only files in the cache are ever deleted.
/// Returns the models that have gone, and the bytes that were freed. Throws if there is nothing of
/// that name.
StoredModels remove_stored_model(const std::string& name);

}  // namespace suri
#pragma GCC visibility pop
