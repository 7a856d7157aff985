#include <fcntl.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <new>

#include "cli/arguments.h"
#include "cli/console.h"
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

/// A file that is opened later would take a closed stream's number, and its messages with it. Each
/// stand-in is opened the wrong way round, so that using it still fails.
void reserve_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

int main(int argc, char** argv) {
  reserve_closed_streams();
  // Both would end the process, where the failed write can be reported instead.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Models read UTF-8, so the line editor must too, whatever the user's locale.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  try {
    suri::set_log_handler(log_to_console);
    Arguments arguments;
    arguments.load.progress = show_progress;
    const CommandFunction command = parse_command_line({argv + 1, argv + argc}, arguments);
    if (command != nullptr) command(arguments);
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
