#include "cli/open.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/os/file_system.h"
#include "base/os/line_editor.h"
#include "base/os/program_folder.h"
#include "base/os/terminal.h"
#include "base/os/user.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/typed_paths.h"
#include "suri/model.h"

namespace suri::cli {
namespace {

constexpr const char* kFirstModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

bool has_keyboard() {
  return os::is_terminal(os::Stream::input) && os::is_terminal(os::Stream::errors);
}

/// For a user who has no model yet. None if they leave instead.
std::vector<std::string> ask_for_models(const std::filesystem::path& folder) {
  note(format("There is no model in {}, and none has been downloaded.", os::to_text(folder)));
  if (!has_keyboard()) throw UsageError("drop a GGUF file on the program, or see `suri --help`");
  note("");
  note("  To use a GGUF file, drag it into this window and press Enter.");
  note("  To download a model, type its name on huggingface.co, as owner/repo, and press Enter.");
  note(format("  To try a tiny one, press Enter alone. That downloads {} (270 MB).", kFirstModel));
  note("");
  const os::LineEditor::Line line = os::LineEditor(/*color=*/false).read_line(">");
  if (line.end != os::LineEditor::Line::End::enter) return {};
  if (trim(line.text).empty()) return {kFirstModel};
  return typed_paths(line.text);
}

bool is_adapter(const ModelInfo& file) {
  return std::ranges::any_of(file.metadata, [](const auto& entry) {
    return entry.first == "general.type" && entry.second == "adapter";
  });
}

/// Dropped files come in any order and with no flags, so their headers must tell what each is.
void sort_files(Arguments& arguments) {
  LoadOptions& load = arguments.load;
  std::vector<ModelArgument> models;
  std::vector<std::filesystem::path> parts;
  bool has_companion = false;
  for (const ModelArgument& given : arguments.models) {
    if (std::error_code absent; !os::is_regular_file(os::to_path(given.source), absent)) {
      models.push_back(given);
      continue;
    }
    const ModelInfo file = Model::inspect(given.source, {.vision = false});
    if (file.architecture == "clip") {
      if (!load.projector.empty()) {
        throw UsageError(
            format("give one projector, not both \"{}\" and \"{}\"", load.projector, given.source));
      }
      load.projector = given.source;
      has_companion = true;
    } else if (is_adapter(file)) {
      load.adapters.push_back({given.source, arguments.adapter_factor});
      has_companion = true;
    } else if (std::ranges::count(parts, file.path) == 0) {
      // Any part of a split model stands for all of it.
      parts.push_back(file.path);
      models.push_back(given);
    }
  }
  if (has_companion && models.size() != 1) {
    throw UsageError("a projector or an adapter goes with one model; give them together");
  }
  arguments.models = std::move(models);
}

/// No browser can go to the address that stands for all of a machine's.
std::string page_address(std::string url) {
  for (const std::string_view any : {"//0.0.0.0:", "//[::]:"}) {
    if (const size_t at = url.find(any); at != url.npos) {
      url.replace(at, any.size(), any.find('[') == any.npos ? "//127.0.0.1:" : "//[::1]:");
    }
  }
  return url + '/';
}

void show_page(const std::string& url) {
  const std::string page = page_address(url);
  note(os::open_in_browser(page) ? "The chat page is opening in your browser: " + page
                                 : "To chat, open this page in a browser: " + page);
  note(os::owns_console() ? "Keep this window open while you chat. Closing it stops suri."
                          : "Ctrl-C stops suri.");
}

}  // namespace

bool asks_to_open(const std::vector<std::string>& words) {
  if (words.empty()) return os::owns_console();
  const std::string& first = words.front();
  if (first.starts_with('-')) return false;
  if (upper_extension(first) == ".GGUF") return true;
  // What is dropped comes with its folder, which no command has.
  const std::filesystem::path path = os::to_path(first);
  std::error_code absent;
  return path.has_parent_path() && os::exists(path, absent);
}

void open_command(const Arguments& given) {
  Arguments arguments = given;
  server::ServerOptions& server = arguments.server;
  server.avoids_busy_port = true;
  if (arguments.models.empty() && server.model_folder.path.empty()) {
    const std::filesystem::path folder = os::program_folder();
    if (models_in(folder).empty() && cached_models().empty()) {
      for (const std::string& source : ask_for_models(folder)) {
        arguments.models.push_back({source});
      }
      if (arguments.models.empty()) return;
    } else {
      server.model_folder.path = folder;
    }
  }
  sort_files(arguments);
  serve_until_stopped(arguments, [&](const std::string& url) {
    if (server.page) show_page(url);
  });
}

void let_user_read() try {
  if (!os::owns_console() || !has_keyboard()) return;
  note("");
  os::LineEditor(/*color=*/false).read_line("Press Enter to close this window.");
} catch (const std::exception& error) {
  note(error.what());
}

}  // namespace suri::cli
