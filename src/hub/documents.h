#pragma once

// The JSON that the hub sends and the cache holds. `endpoint` is for messages.

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hub/client.h"

namespace suri::hub {

std::string parse_commit(const std::string& model_info, const std::string& endpoint);

/// Adds a page's files, but for those whose path would leave their folder.
void parse_tree_page(const std::string& page, const std::string& endpoint, Listing& listing);

/// The files that a safetensors index names.
std::set<std::string> read_shard_names(const std::filesystem::path& index);

/// A step of a sentence-transformers model.
struct Module {
  /// Its Python class.
  std::string type;
  std::string folder;
};

/// Those that have a folder of their own. A damaged file has none; conversion says what is wrong.
std::vector<Module> read_modules(const std::filesystem::path& modules_json);

/// The class that saved a checkpoint, such as "BertModel". Empty if the file does not say.
std::string read_model_class(const std::filesystem::path& config_json);

/// A commit's files as {"files": {PATH: {"size": N}}}, which is how huggingface_hub records them.
std::string file_record(const Files& files);
/// Nothing if the record is missing or damaged.
std::optional<Files> read_file_record(const std::filesystem::path& path);

}  // namespace suri::hub
