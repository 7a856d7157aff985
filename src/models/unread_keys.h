#pragma once

#include "formats/metadata.h"
#include "models/keys.h"

namespace suri::models {

/// Throws for a key that building the model did not read, unless it is known to change nothing.
void review_unread_keys(const Metadata& metadata, const Keys& keys);

}  // namespace suri::models
