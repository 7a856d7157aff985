#include "hub/inventory.h"
#include "suri/model.h"

namespace suri {

std::vector<CachedModel> cached_models() {
  std::vector<CachedModel> models;
  for (const auto& [name, path] : hub::inventory()) models.push_back({name, path});
  return models;
}

}  // namespace suri
