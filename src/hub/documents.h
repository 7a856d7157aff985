#pragma once

// The JSON that the hub sends. `endpoint` is for messages.

#include <filesystem>
#include <set>
#include <string>

#include "hub/client.h"

namespace suri::hub {

std::string parse_commit(const std::string& model_info, const std::string& endpoint);

/// Adds a page's files, but for those whose path would leave their folder.
void parse_tree_page(const std::string& page, const std::string& endpoint, Listing& listing);

/// The files that a safetensors index names.
std::set<std::string> read_shard_names(const std::filesystem::path& index);

}  // namespace suri::hub
