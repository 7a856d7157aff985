#include "base/format.h"
#include "base/os/path.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/table.h"
#include "suri/model.h"
#include "suri/stored_models.h"

namespace suri::cli {

void list_command(const Arguments& /*arguments*/) {
  // So that no GPU's driver is opened.
  const LoadOptions trial{.device = "cpu", .vision = false};
  const StoredModels stored = stored_models();
  std::vector<TableRow> rows = {{"NAME", "PARAMETERS", "SIZE", "ON DISK"}};
  for (const StoredModel& model : stored.models) {
    try {
      // Other programs share the cache, and fetch models that suri cannot run.
      Model::plan(os::to_text(model.path), trial);
      const ModelInfo info = Model::inspect(os::to_text(model.path), trial);
      rows.push_back({model.name, format_parameters(info.parameters), format_bytes(info.file_bytes),
                      format_bytes(model.disk_bytes)});
    } catch (const Error& error) {
      note(format("suri: warning: {} takes {}, and cannot run: {}", model.name,
                  format_bytes(model.disk_bytes), error.what()));
    }
  }
  print_table(rows);
  note(stored.models.empty() ? "The cache has no model; `suri pull owner/repo` fetches one."
                             : format_bytes(stored.disk_bytes) + " on disk in all.");
}

}  // namespace suri::cli
