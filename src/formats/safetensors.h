#pragma once

#include <filesystem>
#include <vector>

#include "formats/gguf.h"

namespace suri {

/// The F32, F16 and BF16 tensors of one mapped file. Empty tensors are left out, and so are those
/// of integers and booleans, which are masks and position ids. Errors name the file.
///
/// An MXFP4 matrix is two tensors of bytes, "NAME_blocks" and "NAME_scales". Both are given that
/// type, but their shapes count bytes, and neither can be decoded alone. The I64 constants of a
/// "ple_embedding" are kept too. They are given as F32, with two of those for each number.
std::vector<Tensor> read_safetensors(const std::filesystem::path& path);

/// The tensors of a Hugging Face folder: model.safetensors, or else the shards that
/// model.safetensors.index.json lists.
std::vector<Tensor> read_checkpoint_tensors(const std::filesystem::path& folder);

}  // namespace suri
