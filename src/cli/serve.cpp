#include <algorithm>

#include "base/os/process.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/loading.h"
#include "cli/settings.h"
#include "server/server.h"

namespace suri::cli {
namespace {

std::vector<server::ModelSource> served_sources(const Arguments& arguments) {
  std::vector<server::ModelSource> sources;
  for (const ModelArgument& given : arguments.models) {
    const server::ModelSource source{given.source, split_words(given.alias, ',')};
    if (std::count(sources.begin(), sources.end(), source) == 0) sources.push_back(source);
  }
  return sources;
}

}  // namespace

server::ServerOptions with_keys_from_environment(server::ServerOptions options) {
  for (const char* variable : {"SURI_API_KEY", "LLAMA_API_KEY"}) {
    const std::optional<std::string> keys = os::environment_variable(variable);
    if (options.api_keys.empty() && keys) options.api_keys = split_words(*keys, ',');
  }
  // Like --password, it is one key.
  const std::string password = os::environment_variable("KCPP_PASSWORD").value_or("");
  if (options.api_keys.empty() && !password.empty()) options.api_keys = {password};
  return options;
}

void serve_command(const Arguments& arguments) {
  serve_until_stopped(arguments, [](const std::string& /*url*/) {});
}

void serve_until_stopped(const Arguments& arguments,
                         const std::function<void(const std::string& url)>& when_ready) {
  const std::vector<server::ModelSource> sources = served_sources(arguments);
  if (!sources.empty() && !arguments.server.model_folder.path.empty()) {
    throw UsageError("give either models or --models-dir, not both");
  }
  if (!sources.empty() && arguments.server.manages_models) {
    throw UsageError("--manage-models is for a server of the whole cache, so name no model");
  }
  const auto load = [&arguments](const std::string& source, const LoadOptions& options) {
    Model model = load_model(source, options);
    if (model.can_generate()) require_generation(model, arguments.request);
    return model;
  };
  const auto defaults = [&arguments](const ModelInfo& model) {
    return request_for(arguments, model);
  };
  // Requests soon fill a pipe that nobody reads, and then the note of a load would never return.
  write_notes_in_background();
  server::Server server(with_keys_from_environment(arguments.server), defaults,
                        {load, note, show_progress}, note_without_waiting);
  try {
    server.open(sources, arguments.load);
    server.run([&] {
      note("listening on " + server.url());
      when_ready(server.url());
    });
  } catch (const Error&) {
    // A signal during loading is no failure.
    if (!server.stopping()) throw;
  }
}

}  // namespace suri::cli
