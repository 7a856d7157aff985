#pragma once

#include <optional>

#include "formats/metadata.h"
#include "models/keys.h"

namespace suri::models {

/// Which of a classifier's `classes` says that a document is relevant, if its labels tell.
std::optional<int> find_relevant_class(const Metadata& metadata, const Keys& keys, int classes);

}  // namespace suri::models
