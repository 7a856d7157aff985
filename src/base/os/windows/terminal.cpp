#include "base/os/terminal.h"

#include <fcntl.h>
#include <io.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "base/os/windows/calls.h"

namespace suri::os {
namespace {

std::atomic<bool> was_ctrl_c_pressed = false;

HANDLE wakeups() {
  static HANDLE const semaphore = CreateSemaphoreW(nullptr, 0, LONG_MAX, nullptr);
  return semaphore;
}

/// Has a console act on escape sequences, and leaves it to the shell as it was.
class EscapeMode {
 public:
  explicit EscapeMode(Stream stream) : console_(handle_of(stream)) {
    constexpr DWORD kWanted = ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING;
    is_set_ = GetConsoleMode(console_, &before_) && SetConsoleMode(console_, before_ | kWanted);
  }
  EscapeMode(const EscapeMode&) = delete;
  EscapeMode& operator=(const EscapeMode&) = delete;
  ~EscapeMode() {
    if (is_set_) SetConsoleMode(console_, before_);
  }

 private:
  HANDLE console_;
  DWORD before_ = 0;
  bool is_set_;
};

/// Runs on a thread of its own. For a closed window, Windows ends the process when it returns.
BOOL WINAPI on_request_to_end(DWORD event) {
  if (event != CTRL_BREAK_EVENT && event != CTRL_CLOSE_EVENT && event != CTRL_SHUTDOWN_EVENT) {
    return FALSE;
  }
  std::raise(SIGTERM);
  if (event == CTRL_BREAK_EVENT) return TRUE;
  Sleep(2000);
  std::raise(SIGTERM);
  Sleep(2500);
  return TRUE;
}

BOOL WINAPI on_ctrl_c(DWORD event) {
  if (event != CTRL_C_EVENT) return FALSE;
  was_ctrl_c_pressed = true;
  wake();
  return TRUE;
}

}  // namespace

void prepare_streams() {
  for (std::FILE* stream : {stdin, stdout, stderr}) {
    if (_fileno(stream) >= 0) _setmode(_fileno(stream), _O_BINARY);
  }
  static const EscapeMode of_output(Stream::output);
  static const EscapeMode of_errors(Stream::errors);
  SetConsoleCtrlHandler(on_request_to_end, TRUE);
  // An empty drive is then an error, and not a box that waits for a click.
  SetErrorMode(GetErrorMode() | SEM_FAILCRITICALERRORS);
  // Drivers load libraries of their own, and must not look in the current folder either.
  SetDllDirectoryW(L"");
  // Nor may a file beside the program take the place of one of Windows' own. For the libraries that
  // are loaded before this runs, the manifest sees to that.
  PROCESS_MITIGATION_IMAGE_LOAD_POLICY policy{};
  constexpr DWORD kPreferSystem32 = 4;
  policy.Flags = kPreferSystem32;
  SetProcessMitigationPolicy(ProcessImageLoadPolicy, &policy, sizeof policy);
}

bool is_terminal(Stream stream) { return is_console(handle_of(stream)); }

bool takes_escapes(Stream stream) {
  DWORD mode = 0;
  return stream != Stream::input && GetConsoleMode(handle_of(stream), &mode) &&
         (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

bool owns_console() {
  // A program that another has started with pipes may have a console to itself too, unseen.
  DWORD process = 0;
  return is_terminal(Stream::input) && is_terminal(Stream::output) &&
         GetConsoleProcessList(&process, 1) == 1;
}

bool has_piped_input() {
  return GetFileType(handle_of(Stream::input)) != FILE_TYPE_UNKNOWN && !is_terminal(Stream::input);
}

// Windows has no such names, so `open_handle` knows these.
const char* path_of(Stream stream) {
  constexpr const char* kPaths[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
  return kPaths[static_cast<int>(stream)];
}

int terminal_columns() {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (!GetConsoleScreenBufferInfo(handle_of(Stream::errors), &screen)) return 0;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

bool write_output(std::string_view bytes) {
  if (write_all(handle_of(Stream::output), bytes)) return true;
  const std::error_code error = last_error();
  if (error != std::errc::broken_pipe) fail("cannot write to standard output: {}", error.message());
  return false;
}

void write_errors(std::string_view text) { write_all(handle_of(Stream::errors), text); }

void catch_ctrl_c() { SetConsoleCtrlHandler(on_ctrl_c, TRUE); }

bool take_ctrl_c() { return was_ctrl_c_pressed.exchange(false); }

void wake() { ReleaseSemaphore(wakeups(), 1, nullptr); }

void wait_for_wake() { WaitForSingleObject(wakeups(), INFINITE); }

}  // namespace suri::os
