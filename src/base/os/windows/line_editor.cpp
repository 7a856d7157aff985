// The console itself edits the line and keeps the history.
#include "base/os/line_editor.h"

#include <algorithm>
#include <array>

#include "base/os/windows/calls.h"

namespace suri::os {
namespace {

/// The console takes no longer a line than it is given room for.
constexpr DWORD kLongestLine = 32'000;
/// Ctrl-D and Ctrl-Z, which end the input if nothing has been typed.
constexpr std::wstring_view kEndKeys = L"\x04\x1a";

/// Sets the console for editing, whatever another program has left, and then puts that back.
class EditingMode {
 public:
  explicit EditingMode(HANDLE console) : console_(console) {
    constexpr DWORD kEditing = ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT | ENABLE_PROCESSED_INPUT;
    GetConsoleMode(console_, &before_);
    SetConsoleMode(console_, (before_ | kEditing) & ~ENABLE_VIRTUAL_TERMINAL_INPUT);
  }
  EditingMode(const EditingMode&) = delete;
  EditingMode& operator=(const EditingMode&) = delete;
  ~EditingMode() { SetConsoleMode(console_, before_); }

 private:
  HANDLE console_;
  DWORD before_ = 0;
};

/// Where typing appears. Ctrl-C gives none of it back, so only the screen shows if there was any.
class TypingPlace {
 public:
  TypingPlace() { GetConsoleScreenBufferInfo(screen_.get(), &before_); }

  bool shows_typing() const {
    const COORD start = before_.dwCursorPosition;
    std::wstring shown(before_.dwSize.X - start.X, L'\0');
    DWORD count = 0;
    ReadConsoleOutputCharacterW(screen_.get(), shown.data(), shown.size(), start, &count);
    shown.resize(count);
    return shown.find_first_not_of(L' ') != shown.npos;
  }

 private:
  Handle screen_ = open_handle(LR"(\\.\CONOUT$)", GENERIC_READ | GENERIC_WRITE);
  CONSOLE_SCREEN_BUFFER_INFO before_{};
};

/// The console does not mark a paste, but nobody types so soon after Enter.
bool is_more_pasted(HANDLE console) {
  constexpr DWORD kPasteGapMilliseconds = 20;
  Sleep(kPasteGapMilliseconds);
  std::array<INPUT_RECORD, 64> events{};
  DWORD count = 0;
  PeekConsoleInputW(console, events.data(), events.size(), &count);
  return std::any_of(events.begin(), events.begin() + count, [](const INPUT_RECORD& event) {
    const KEY_EVENT_RECORD& key = event.Event.KeyEvent;
    const wchar_t typed = key.uChar.UnicodeChar;
    return event.EventType == KEY_EVENT && key.bKeyDown &&
           (typed >= L' ' || typed == L'\t' || typed == L'\r');
  });
}

}  // namespace

struct LineEditor::State {
  bool color;
};

LineEditor::LineEditor(bool color)
    : state_(std::make_unique<State>(State{color && takes_escapes(Stream::errors)})) {}

LineEditor::~LineEditor() = default;

LineEditor::Line LineEditor::read_line(const std::string& prompt) {
  HANDLE console = handle_of(Stream::input);
  const EditingMode mode(console);
  write_errors(state_->color ? "\x1b[1;32m" + prompt + "\x1b[0m " : prompt + " ");
  const TypingPlace place;

  std::wstring line;
  std::wstring buffer(kLongestLine, L'\0');
  CONSOLE_READCONSOLE_CONTROL control{.nLength = sizeof control};
  for (const wchar_t key : kEndKeys) control.dwCtrlWakeupMask |= 1U << key;
  for (bool is_done = false; !is_done;) {
    DWORD count = 0;
    SetLastError(ERROR_SUCCESS);
    const bool was_read = ReadConsoleW(console, buffer.data(), kLongestLine, &count, &control);
    if (!was_read || count == 0) {
      // Ctrl-C makes the call succeed with nothing.
      if (!was_read && GetLastError() != ERROR_OPERATION_ABORTED) return {Line::End::no_more_input};
      return {.end = Line::End::ctrl_c, .was_begun = place.shows_typing()};
    }
    const std::wstring_view typed(buffer.data(), count);
    const size_t end_key = typed.find_first_of(kEndKeys);
    if (end_key == 0 && line.empty()) return {Line::End::no_more_input};
    if (end_key != typed.npos && !typed.ends_with(L'\n')) {
      control.nInitialChars = static_cast<ULONG>(end_key);  // so that the editing goes on
    } else {
      control.nInitialChars = 0;
      line += typed;
      is_done = line.ends_with(L'\n') && !is_more_pasted(console);
    }
  }
  std::erase(line, L'\r');
  line.erase(line.find_last_not_of(L'\n') + 1);
  return {Line::End::enter, narrow(line)};
}

}  // namespace suri::os
