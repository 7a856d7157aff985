#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/dialogue.h"

namespace suri::cli {

struct TypedCommand {
  /// With its slash, in lower case.
  std::string name;
  std::string argument;
};

/// Nothing if `message` is text for the model. A path such as /usr/bin is, and so is a comment in
/// C.
std::optional<TypedCommand> as_command(std::string_view message);

/// False if the command ends the chat. One that throws, as an unknown one does, has changed
/// nothing.
bool obey(const TypedCommand& command, Dialogue& dialogue);

}  // namespace suri::cli
