#include <atomic>
#include <csignal>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "suri/model.h"

namespace suri::cli {
namespace {

std::atomic<int> caught_signal = 0;

/// The first signal is only noted, so that the unfinished file can be removed. A second one kills.
void note_signal(int number) {
  caught_signal = number;
  std::signal(number, SIG_DFL);
}

void progress_until_signal(std::string_view task, uint64_t done, uint64_t total) {
  if (caught_signal != 0) throw Error("interrupted");
  show_progress(task, done, total);
}

}  // namespace

void convert_command(const Arguments& arguments) {
  std::signal(SIGINT, note_signal);
  std::signal(SIGTERM, note_signal);
  try {
    convert(arguments.model, arguments.output, arguments.type, progress_until_signal);
  } catch (const Error&) {
    // A shell stops its script only if the signal is what ended the program.
    if (caught_signal != 0) std::raise(caught_signal);
    throw;
  }
  note("wrote " + arguments.output + " (" + describe(Model::inspect(arguments.output)) + ")");
}

}  // namespace suri::cli
