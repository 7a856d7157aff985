#include <new>

#include "base/os/path.h"
#include "base/os/process.h"
#include "base/os/terminal.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/job.h"
#include "cli/open.h"
#include "suri/log.h"

namespace {

using namespace suri::cli;

int report(const char* message, int status) {
  note(std::string("suri: error: ") + message);
  return status;
}

void log_to_console(suri::LogLevel level, std::string_view message) {
  note((level == suri::LogLevel::warning ? "suri: warning: " : "") + std::string(message));
}

/// Returns the exit status.
int execute(std::vector<std::string> words, bool opens) {
  try {
    suri::set_log_handler(log_to_console);
    Arguments arguments;
    arguments.load.progress = show_progress;
    if (opens) words.emplace(words.begin(), "serve");
    const CommandFunction command = parse_command_line(words, arguments);
    if (command == nullptr) return 0;
    if (!arguments.log_file.empty())
      copy_notes_to(suri::os::to_path(arguments.log_file), arguments.inputs);
    const CommandFunction chosen = opens || arguments.opens_browser ? open_command : command;
    if (arguments.uses_mpi) {
      run_in_job(chosen, arguments);
    } else {
      chosen(arguments);
    }
    return 0;
  } catch (const OutputClosed&) {
    return 0;
  } catch (const UsageError& error) {
    return report(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}

}  // namespace

int main(int argc, char** argv) {
  suri::os::prepare_streams();
  const std::vector<std::string> words = suri::os::program_arguments(argc, argv);
  const bool opens = asks_to_open(words);
  const int status = execute(words, opens);
  // A command may have been given a hidden window by another program, where nobody would answer.
  if (status != 0 && opens) let_user_read();
  return status;
}
