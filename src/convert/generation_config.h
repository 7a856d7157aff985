#pragma once

#include <cstdint>
#include <filesystem>

#include "formats/metadata.h"

namespace suri {

/// Sets the "general.sampling.*" keys and the suppressed tokens from a Hugging Face folder's
/// generation settings. Throws for one that would change a reply and that no key can hold.
void import_generation_config(const std::filesystem::path& folder, int64_t vocabulary_rows,
                              Metadata& metadata);

}  // namespace suri
