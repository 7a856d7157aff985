#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hub/conversions.h"
#include "hub/selection.h"

namespace suri::hub {

/// A GGUF model that is whole in one of the caches.
struct Holding {
  /// "owner/repo[:tag]" for a repository's, and "NAME--HASH[:TYPE]" for a local folder's
  /// conversion.
  std::string name;
  /// That name, unless as a source it would stand for another file. Then it is the repository with
  /// the file's name, or at worst the path.
  std::string source;
  std::filesystem::path path;
  /// The name of its repository's or its checkpoint's folder in the caches.
  std::string origin;
  /// It is either a download, with paths within a snapshot, or a conversion.
  GgufModel download;
  std::optional<ConversionSlot> slot;
};

/// It only reads, and passes over what it cannot read.
std::vector<Holding> holdings();

/// See `find_stored_model`.
std::optional<Holding> find_holding(const std::string& name, const std::vector<Holding>& all);

[[noreturn]] void fail_ambiguous(const std::string& name, const std::vector<Holding>& meanings);

/// The paths of `holdings`, by name.
std::map<std::string, std::filesystem::path> inventory();

/// The same for the GGUF models directly in `folder`, by their files' names.
std::map<std::string, std::filesystem::path> inventory_of(const std::filesystem::path& folder);

}  // namespace suri::hub
