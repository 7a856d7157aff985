#pragma once

#include <cstdint>
#include <filesystem>

#include "formats/metadata.h"

namespace suri {

/// Sets the "tokenizer.*" keys, chat templates included, from the files of a Hugging Face folder.
/// The vocabulary is padded with unused tokens to `vocabulary_rows`, the rows of the model's
/// embedding matrix.
void import_tokenizer(const std::filesystem::path& folder, int64_t vocabulary_rows,
                      Metadata& metadata);

}  // namespace suri
