#pragma once

#include <filesystem>

#include "convert/architecture.h"

namespace suri {

/// Sets the keys for what sentence-transformers does around a model: its prompts, length, letter
/// case, pooling and Dense modules. The model's and the tokenizer's keys must be set already.
/// Throws for a module or a setting that no key can hold.
void import_sentence_transformers(const std::filesystem::path& folder, const ModelKeys& keys);

}  // namespace suri
