#include "base/error.h"
#include "base/os/file_system.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "cli/table.h"
#include "server/models/abilities.h"
#include "server/models/model_catalog.h"
#include "suri/stored_models.h"

namespace suri::cli {
namespace {

/// A look at a model must not start a download.
std::string source_at_hand(const std::string& name) {
  if (std::error_code absent; os::exists(os::to_path(name), absent)) return name;
  if (const auto path = find_stored_model(name)) return os::to_text(*path);
  fail(
      "{} is no file, and is not in the cache; `suri list` shows what is, and `suri pull` adds to "
      "it",
      name);
}

std::string uses_of(const ModelInfo& info, const MemoryPlan& plan, const Vocabulary& vocabulary) {
  const server::Purpose purpose = server::purpose_of(info, plan);
  if (purpose == server::Purpose::ranking) return "reranking";
  if (purpose == server::Purpose::embedding) return "embedding";
  const server::Abilities abilities = server::Abilities::of(vocabulary);
  return format("{}{}{}{}", vocabulary.has_chat_template() ? "chat, tools" : "continuing text",
                abilities.thinks ? ", thinking" : "", vocabulary.can_see() ? ", pictures" : "",
                abilities.fills_in_the_middle ? ", filling in the middle" : "");
}

}  // namespace

void show_command(const Arguments& arguments) {
  LoadOptions options = arguments.load;
  options.device = "cpu";  // so that no GPU's driver is opened
  const ModelInfo info = Model::inspect(source_at_hand(arguments.model), options);
  const std::string file = os::to_text(info.path);
  const std::string& family = info.architecture;
  const auto stated = [&](const std::string& key) {
    return std::string(server::stated_value(info, key));
  };
  std::vector<TableRow> rows = {
      {"name", info.name},
      {"architecture", family},
      {"parameters", format_parameters(info.parameters)},
      {"weights", info.weight_types.empty() ? "" : "mostly " + info.weight_types.front().first},
      {"size", format_bytes(info.file_bytes)},
      {"context length", stated(family + ".context_length")},
      {"embedding length", stated(family + ".embedding_length")},
      {"made for", uses_of(info, Model::plan(file, options), Vocabulary::load(file, options))},
      {"licence", stated("general.license")},
  };
  for (const auto& [name, value] : info.sampling.stated) rows.push_back({name, describe(value)});
  rows.push_back({"file", file});
  rows.push_back({"projector", os::to_text(info.projector)});
  std::erase_if(rows, [](const TableRow& row) { return row.back().empty(); });
  print_table(rows);
}

}  // namespace suri::cli
