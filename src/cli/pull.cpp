#include "cli/commands.h"
#include "cli/console.h"
#include "suri/model.h"

namespace suri::cli {

void pull_command(const Arguments& arguments) {
  print(pull(arguments.model, show_progress).string() + "\n");
}

}  // namespace suri::cli
