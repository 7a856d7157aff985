#pragma once

#include <optional>
#include <string>

namespace suri::hub {

/// A model argument, taken apart.
struct Source {
  enum class Kind { file, folder, repository };

  Kind kind;
  /// A path that exists, or a valid "owner/name".
  std::string location;
  /// What followed the colon, or a slash and then the whole path of the file that a link names.
  std::string tag;
};

/// What exists on disk wins. Throws "no such file" for anything that looks like a mistyped path.
Source parse_source(const std::string& text);

/// `text` as a repository's name or link, whatever is on disk. Nothing if it is neither.
std::optional<Source> parse_repository(const std::string& text);

}  // namespace suri::hub
