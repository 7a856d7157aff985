#pragma once

// The room that the caches' models take, and how to get it back.

#include <cstdint>
#include <string>
#include <vector>

#include "hub/inventory.h"

namespace suri::hub {

/// The size of all the files that these models need. A file that several need counts once.
uint64_t bytes_on_disk(const std::vector<Holding>& models);

struct Removal {
  std::vector<Holding> models;
  uint64_t freed_bytes = 0;
};

/// See `remove_stored_model`. Other programs share the download cache, so the files of other
/// branches stay, and so do those that suri has no use for.
Removal remove_holding(const std::string& name);

}  // namespace suri::hub
