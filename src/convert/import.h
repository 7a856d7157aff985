#pragma once

#include <filesystem>

#include "convert/source_weight.h"

namespace suri {

/// A Hugging Face folder's configuration, tokenizer and weights, in GGUF's conventions.
SourceModel import_folder(const std::filesystem::path& folder);

}  // namespace suri
