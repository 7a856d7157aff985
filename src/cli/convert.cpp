#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "suri/model.h"

namespace suri::cli {

void convert_command(const Arguments& arguments) {
  convert(arguments.model, arguments.output, arguments.type, show_progress);
  note("wrote " + arguments.output + " (" + describe(Model::inspect(arguments.output)) + ")");
}

}  // namespace suri::cli
