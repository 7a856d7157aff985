#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_start.h"
#include "suri/log.h"

namespace suri {

/// How a Hugging Face folder becomes a GGUF file. `type` is in upper case, such as "Q4_K_M", or
/// empty for the checkpoint's own precision.
struct Converter {
  /// Throws if the architecture or the type cannot be converted. Called before weights are fetched.
  std::function<void(const std::filesystem::path& config_json, std::string_view type)> check;
  /// The same for the tokenizer and other settings, once the folder has all but the weights.
  std::function<void(const std::filesystem::path& folder)> check_settings;
  /// Writes `output` whole or not at all.
  std::function<void(const std::filesystem::path& folder, const std::filesystem::path& output,
                     std::string_view type)>
      convert;
};

/// Throws if the headers of a GGUF model's parts show that it is of no use. It is called before
/// weights are fetched.
using HeaderCheck = std::function<void(const std::vector<FileStart>& parts)>;

/// The GGUF file for `source`, downloaded and converted if it is not cached. A source is a file,
/// `folder[:quant]` or `owner/repo[:quant]`. Of a split file this is the first part, with the
/// others beside it; the path may be a link, and only the link has them as siblings. `progress`
/// may be empty. A `CancelScope` can stop any wait.
std::filesystem::path resolve_model(const std::string& source, const Converter& converter,
                                    const HeaderCheck& check, const Progress& progress);

/// As `resolve_model`, but a checkpoint stays a Hugging Face folder.
std::filesystem::path resolve_original(const std::string& source, const Converter& converter,
                                       const HeaderCheck& check, const Progress& progress);

/// `file`, unless it is an outdated conversion whose checkpoint is in the cache. Then that is
/// converted afresh, and `file` stays too. The network is not used.
std::filesystem::path renew_conversion(const std::filesystem::path& file,
                                       const Converter& converter);

}  // namespace suri
