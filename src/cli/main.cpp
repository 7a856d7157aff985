#include <new>

#include "base/os/terminal.h"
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

}  // namespace

int main(int argc, char** argv) {
  suri::os::prepare_streams();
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
