#pragma once

#include <optional>
#include <string>

#include "base/os/line_editor.h"

namespace suri::cli {

struct TypedMessage {
  std::string text;
  /// It was in triple quotes, so it is no command, whatever it begins with.
  bool is_quoted = false;
};

/// The next message that is typed. A backslash at the end of a line continues it, and so do triple
/// quotes, which may also follow a command. Nothing at the end of the input, which is Ctrl-D, or
/// Ctrl-C twice on an empty line.
std::optional<TypedMessage> read_message(os::LineEditor& editor);

}  // namespace suri::cli
