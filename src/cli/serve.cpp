#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "server/server.h"

namespace suri::cli {

void serve_command(const Arguments& arguments) {
  server::Server server(arguments.server, arguments.request);
  LoadOptions options = arguments.load;
  options.progress = [&server](std::string_view task, uint64_t done, uint64_t total) {
    if (server.stopping()) throw Error("stopped");
    show_progress(task, done, total);
  };
  try {
    Model model = load_model(arguments.model, options);
    note("listening on " + server.url());
    server.run(std::move(model));
  } catch (const Error&) {
    // A signal during loading is no failure.
    if (!server.stopping()) throw;
  }
}

}  // namespace suri::cli
