#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hub/files.h"
#include "hub/hub.h"

namespace suri::hub {

/// The version of a repository's checkpoint. With the files' names in it, a conversion that lacked,
/// say, the chat template is not taken for the full one.
std::string repository_version(std::string commit, const Files& files);

/// What the conversions of a local checkpoint are called, and their origin. `folder` is canonical.
std::string short_name(const std::filesystem::path& folder);
std::string folder_origin(const std::filesystem::path& folder);

/// Where suri keeps the conversion of one checkpoint to one type: ORIGIN/TYPE/STAMP/NAME.gguf. The
/// stamp stands for a version of the checkpoint, and a new conversion replaces those of others.
/// The stamp's prefix stands for the converter. An earlier converter's file is outdated: it opens
/// when nothing better can be had.
class ConversionSlot {
 public:
  /// `origin` is a folder name that no other checkpoint has. `type` is in upper case, or empty.
  ConversionSlot(const std::string& origin, const std::string& name, const std::string& type);

  /// One for each type that a conversion of the checkpoint has been begun to.
  static std::vector<ConversionSlot> all_of(const std::string& origin, const std::string& name);

  /// Whether a stamp's folder is an earlier converter's.
  static bool is_outdated(const std::filesystem::path& stamp);

  /// The type that a slot's folder is for.
  static std::string type_of(const std::filesystem::path& folder);

  const std::string& type() const { return type_; }
  const std::filesystem::path& folder() const { return folder_; }
  /// Whoever fills the slot holds it.
  std::filesystem::path lock() const { return folder_ / "lock"; }
  /// The model and the projector of every version.
  std::vector<std::filesystem::path> files() const;
  /// Never an outdated one.
  std::optional<std::filesystem::path> find(const std::string& version) const;
  /// The newest. An outdated one only if there is no other.
  std::optional<std::filesystem::path> find_any_version() const;
  /// Whether it has one, even an outdated one, of just these files of a repository's commit.
  bool has_conversion_of(const std::string& commit, Files files) const;

  /// Converts `checkpoint`, unless that has been done, or another process does it meanwhile.
  std::filesystem::path fill(const std::string& version, const std::filesystem::path& checkpoint,
                             const Converter& converter) const;
  /// For after `fill`, which leaves them for whoever knows them by their paths.
  void remove_outdated() const;

 private:
  std::filesystem::path file(std::string_view prefix, const std::string& version) const;
  /// Removes the stamps that `test` picks. One whose model is in use stays whole.
  void remove_stamps(const std::function<bool(const std::filesystem::path& stamp)>& test) const;
  /// For the stamps that had to stay when `file` was made.
  void remove_older_than(const std::filesystem::path& file) const;

  std::string type_;
  std::filesystem::path folder_;
  std::string file_name_;
};

}  // namespace suri::hub
