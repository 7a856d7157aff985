#include "base/format.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "suri/stored_models.h"

namespace suri::cli {

void rm_command(const Arguments& arguments) {
  // One bad name does not spare the others.
  std::string failures;
  for (const ModelArgument& given : arguments.models) {
    try {
      const StoredModels removed = remove_stored_model(given.source);
      std::string names;
      for (const StoredModel& model : removed.models)
        names += (names.empty() ? "" : ", ") + model.name;
      print(format("removed {} ({})\n", printable(names.empty() ? given.source : names),
                   format_bytes(removed.disk_bytes)));
    } catch (const Error& error) {
      failures += (failures.empty() ? "" : ". ") + std::string(error.what());
    }
  }
  if (!failures.empty()) throw Error(failures);
}

}  // namespace suri::cli
