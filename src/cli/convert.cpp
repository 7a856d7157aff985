#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "suri/model.h"

namespace suri::cli {

void convert_command(const Arguments& arguments) {
  check_output(arguments.output, arguments.inputs);  // before any download
  OutputFile::clean_up_on_signals();
  convert(arguments.model, arguments.output, arguments.type, show_progress);
  // A pipe or a device cannot be read back.
  if (!std::filesystem::is_regular_file(arguments.output)) return;
  note("wrote " + arguments.output + " (" + describe(Model::inspect(arguments.output)) + ")");
}

}  // namespace suri::cli
