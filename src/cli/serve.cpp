#include <cstdlib>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/loading.h"
#include "server/server.h"

namespace suri::cli {
namespace {

server::ServerOptions with_keys_from_environment(server::ServerOptions options) {
  for (const char* variable : {"SURI_API_KEY", "LLAMA_API_KEY"}) {
    const char* keys = std::getenv(variable);
    if (options.api_keys.empty() && keys != nullptr) options.api_keys = split_words(keys, ',');
  }
  return options;
}

}  // namespace

void serve_command(const Arguments& arguments) {
  server::Server server(with_keys_from_environment(arguments.server), arguments.request);
  LoadOptions options = arguments.load;
  options.progress = [&server](std::string_view task, uint64_t done, uint64_t total) {
    if (server.stopping()) throw Error("stopped");
    show_progress(task, done, total);
  };
  try {
    Model model = load_model(arguments.model, options);
    if (model.can_generate()) require_generation(model, arguments.request);
    note("listening on " + server.url());
    server.run(std::move(model));
  } catch (const Error&) {
    // A signal during loading is no failure.
    if (!server.stopping()) throw;
  }
}

}  // namespace suri::cli
