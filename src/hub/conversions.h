#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/hub.h"

namespace suri::hub {

/// Where suri keeps the conversion of one checkpoint to one type: ORIGIN/TYPE/STAMP/NAME.gguf. The
/// stamp stands for a version of the checkpoint, and a new conversion replaces those of others.
class ConversionSlot {
 public:
  /// `origin` is a folder name that no other checkpoint has. `type` is in upper case, or empty.
  ConversionSlot(const std::string& origin, const std::string& name, const std::string& type);

  /// One for each type that a conversion of the checkpoint has been begun to.
  static std::vector<ConversionSlot> all_of(const std::string& origin, const std::string& name);

  const std::string& type() const { return type_; }
  std::optional<std::filesystem::path> find(const std::string& version) const;
  std::optional<std::filesystem::path> find_any_version() const;

  /// Converts `checkpoint`, unless that has been done, or another process does it meanwhile.
  std::filesystem::path fill(const std::string& version, const std::filesystem::path& checkpoint,
                             const Converter& converter) const;

 private:
  std::filesystem::path file(const std::string& version) const;

  std::string type_;
  std::filesystem::path folder_;
  std::string file_name_;
};

}  // namespace suri::hub
