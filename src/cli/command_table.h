#pragma once

#include <string>
#include <vector>

#include "cli/flags.h"

namespace suri::cli {

using GroupMaker = FlagGroup (*)(Arguments&);

struct Command {
  std::string name;
  const char* summary;
  CommandFunction function;
  /// Where two groups have the same spelling, it belongs to the first.
  std::vector<GroupMaker> groups;
  /// The long names of common flags that ask for something that it would not do.
  std::string refused;
};

std::vector<Command> commands();
bool takes_no_model(const Command& command);
/// The help for `suri` alone.
std::string overview();

}  // namespace suri::cli
