#include "hub/inventory.h"
#include "hub/storage.h"
#include "suri/model.h"
#include "suri/stored_models.h"

namespace suri {

std::vector<CachedModel> cached_models() {
  std::vector<CachedModel> models;
  for (const auto& [name, path] : hub::inventory()) models.push_back({name, path});
  return models;
}

std::vector<CachedModel> models_in(const std::filesystem::path& folder) {
  std::vector<CachedModel> models;
  for (const auto& [name, path] : hub::inventory_of(folder)) models.push_back({name, path});
  return models;
}

StoredModels stored_models() {
  const std::vector<hub::Holding> all = hub::holdings();
  StoredModels stored{.disk_bytes = hub::bytes_on_disk(all)};
  for (const hub::Holding& model : all)
    stored.models.push_back({model.source, model.path, hub::bytes_on_disk({model})});
  return stored;
}

std::optional<std::filesystem::path> find_stored_model(const std::string& name) {
  const std::optional<hub::Holding> found = hub::find_holding(name, hub::holdings());
  return found ? std::optional(found->path) : std::nullopt;
}

StoredModels remove_stored_model(const std::string& name) {
  const hub::Removal removal = hub::remove_holding(name);
  StoredModels removed{.disk_bytes = removal.freed_bytes};
  for (const hub::Holding& model : removal.models)
    removed.models.push_back({model.source, model.path});
  return removed;
}

}  // namespace suri
