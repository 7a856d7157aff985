#include "base/os/line_editor.h"

#include <histedit.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cwchar>
#include <optional>
#include <string_view>
#include <utility>

#include "base/os/file.h"
#include "base/os/process.h"
#include "base/os/terminal.h"
#include "suri/error.h"

namespace suri::os {

/// A paste of several lines. It ends the editor's reading, which can hold only one line well.
struct PastedLines {
  /// What was before the cursor, and what was after it.
  std::wstring before;
  std::wstring after;
  std::wstring text;
  bool ends_with_enter = false;
};

/// What the editor's callbacks share with `read_line`.
struct Editing {
  std::string prompt;
  std::optional<PastedLines> pasted;
  /// The unfinished last line of such a paste, which is to be edited next.
  std::optional<std::wstring> carried_over;
};

namespace {

constexpr int kHistorySize = 1000;
// Brackets the parts of a prompt that take no room on the screen.
constexpr char kInvisible = '\1';

// A terminal that has been asked to puts these around a paste.
constexpr const wchar_t* kPasteStart = L"\x1b[200~";
constexpr std::wstring_view kPasteEnd = L"\x1b[201~";
/// No key sends this. It reaches the editor's own Enter, since the real key is taken over.
constexpr const wchar_t* kPlainEnter = L"\x1b[209~";

/// In a paste that is not marked: the most time after its first line, and between later characters.
constexpr std::chrono::milliseconds kFirstPasteGap{5};
constexpr std::chrono::milliseconds kPasteGap{50};

Editing& editing_of(EditLine* editor) {
  void* editing = nullptr;
  el_get(editor, EL_CLIENTDATA, &editing);
  return *static_cast<Editing*>(editing);
}

char* current_prompt(EditLine* editor) { return editing_of(editor).prompt.data(); }

std::string narrowed(std::wstring_view wide) {
  std::string text;
  for (const wchar_t character : wide) {
    char bytes[MB_LEN_MAX];
    std::mbstate_t state{};
    const size_t size = std::wcrtomb(bytes, character, &state);
    if (size <= sizeof bytes) text.append(bytes, size);
  }
  return text;
}

bool is_line_break(wchar_t character) { return character == L'\n' || character == L'\r'; }

bool is_control_key(wchar_t character) {
  return (character < L' ' && character != L'\t' && !is_line_break(character)) ||
         (character >= 0x7F && character < 0xA0);
}

/// The editor has the terminal swap the two characters of a Windows line end, so either order
/// counts.
std::wstring with_newlines(std::wstring_view typed) {
  std::wstring text;
  for (size_t i = 0; i < typed.size(); ++i) {
    text += is_line_break(typed[i]) ? L'\n' : typed[i];
    if (is_line_break(typed[i]) && i + 1 < typed.size() && is_line_break(typed[i + 1]) &&
        typed[i + 1] != typed[i]) {
      ++i;
    }
  }
  return text;
}

unsigned char take_pasted(EditLine* editor, std::wstring text, bool ends_with_enter) {
  if (text.find(L'\n') == text.npos) {
    if (!text.empty()) el_winsertstr(editor, text.c_str());
    if (ends_with_enter) el_wpush(editor, kPlainEnter);
    return CC_REFRESH;
  }
  const LineInfoW* line = el_wline(editor);
  editing_of(editor).pasted = {{line->buffer, line->cursor},
                               {line->cursor, line->lastchar},
                               std::move(text),
                               ends_with_enter};
  return CC_NEWLINE;
}

unsigned char on_marked_paste(EditLine* editor, wint_t /*key*/) {
  if (auto carried = std::exchange(editing_of(editor).carried_over, std::nullopt))
    return take_pasted(editor, std::move(*carried), false);
  std::wstring text;
  for (wchar_t character = 0; !text.ends_with(kPasteEnd); text += character) {
    if (el_wgetc(editor, &character) != 1) return CC_ERROR;
  }
  text.resize(text.size() - kPasteEnd.size());
  return take_pasted(editor, with_newlines(text), false);
}

/// Nobody types so soon after Enter, so whatever follows it at once is the rest of a paste.
unsigned char on_enter(EditLine* editor, wint_t key) {
  const File input = File::standard_input();
  std::wstring text(1, static_cast<wchar_t>(key));
  std::wstring next_key;
  wchar_t character = 0;
  while (next_key.empty() && input.is_ready_within(text.size() == 1 ? kFirstPasteGap : kPasteGap) &&
         el_wgetc(editor, &character) == 1) {
    (is_control_key(character) ? next_key : text) += character;
  }
  text = with_newlines(text);
  const bool ends_with_enter = text.ends_with(L'\n');
  if (ends_with_enter) text.pop_back();
  // What is pushed first is read first.
  const unsigned char result = take_pasted(editor, std::move(text), ends_with_enter);
  if (!next_key.empty()) el_wpush(editor, next_key.c_str());
  return result;
}

/// Has the terminal mark pastes for as long as it lives.
class PasteMarking {
 public:
  PasteMarking() { ask("\x1b[?2004h"); }
  PasteMarking(const PasteMarking&) = delete;
  PasteMarking& operator=(const PasteMarking&) = delete;
  ~PasteMarking() { ask("\x1b[?2004l"); }

  void ask(std::string_view sequence) const {
    if (takes_escapes_) write_errors(sequence);
  }

 private:
  bool takes_escapes_ =
      takes_escapes(Stream::errors) && environment_variable("TERM").value_or("dumb") != "dumb";
};

/// Shows whole lines of a paste, each after the mark of a continued line but for the first.
void echo_pasted(std::wstring_view lines) {
  std::wstring shown;
  for (const wchar_t character : lines) {
    if (shown.ends_with(L'\n')) shown += L". ";
    shown += is_control_key(character) ? L'?' : character;
  }
  write_errors(narrowed(shown));
}

}  // namespace

struct LineEditor::State {
  void set_prompt(const std::string& prompt) {
    editing.prompt = color ? "\1\x1b[1;32m\1" + prompt + "\1\x1b[0m\1 " : prompt + " ";
  }

  bool color = false;
  Editing editing;
  std::unique_ptr<History, void (*)(History*)> past{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor{el_init("suri", stdin, stderr, stderr),
                                                        el_end};
};

LineEditor::LineEditor(bool color) : state_(std::make_unique<State>()) {
  if (!state_->editor || !state_->past) throw Error("cannot start the line editor");
  state_->color = color;
  HistEvent event;
  history(state_->past.get(), &event, H_SETSIZE, kHistorySize);
  EditLine* editor = state_->editor.get();
  el_set(editor, EL_CLIENTDATA, &state_->editing);
  el_set(editor, EL_PROMPT_ESC, current_prompt, kInvisible);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_HIST, history, state_->past.get());
  // It then follows a resized window, and restores the terminal before a stop or an exit.
  el_set(editor, EL_SIGNAL, 1);
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(editor, EL_BIND, "^I", "ed-insert", nullptr);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_set(editor, EL_BIND, "\\e[1~", "ed-move-to-beg", nullptr);
  el_set(editor, EL_BIND, "\\e[4~", "ed-move-to-end", nullptr);
  el_wset(editor, EL_ADDFN, L"paste", L"", on_marked_paste);
  el_wset(editor, EL_ADDFN, L"enter", L"", on_enter);
  el_set(editor, EL_BIND, narrowed(kPasteStart).c_str(), "paste", nullptr);
  el_set(editor, EL_BIND, narrowed(kPlainEnter).c_str(), "ed-newline", nullptr);
  el_set(editor, EL_BIND, "^J", "enter", nullptr);
  el_set(editor, EL_BIND, "^M", "enter", nullptr);
}

LineEditor::~LineEditor() = default;

LineEditor::Line LineEditor::read_line(const std::string& prompt) {
  EditLine* editor = state_->editor.get();
  const PasteMarking marking;
  state_->set_prompt(prompt);
  std::wstring earlier;  // the whole lines that have been pasted
  while (true) {
    int count = 0;
    // macOS's el_gets would drop every character outside ASCII.
    const wchar_t* typed = el_wgets(editor, &count);
    if (const auto pasted = std::exchange(state_->editing.pasted, std::nullopt)) {
      const std::wstring rest =
          pasted->text + pasted->after + (pasted->ends_with_enter ? L"\n" : L"");
      const size_t last_line = rest.rfind(L'\n') + 1;
      marking.ask("\x1b[J");  // erases what was after the cursor
      echo_pasted(std::wstring_view(rest).substr(0, last_line));
      earlier += pasted->before + rest.substr(0, last_line);
      if (!pasted->ends_with_enter) {
        state_->editing.carried_over = rest.substr(last_line);
        state_->set_prompt(".");
        el_wpush(editor, kPasteStart);
        continue;
      }
      typed = L"";
    } else if (typed == nullptr) {
      if (count >= 0 || errno != EINTR) return {Line::End::no_more_input};
      const LineInfoW* line = el_wline(editor);
      return {.end = Line::End::ctrl_c,
              .was_begun = line->lastchar != line->buffer || !earlier.empty()};
    }
    std::string text = narrowed(earlier + typed);
    while (text.ends_with('\n') || text.ends_with('\r')) text.pop_back();
    HistEvent event;
    if (!text.empty() && earlier.empty())
      history(state_->past.get(), &event, H_ENTER, text.c_str());
    return {Line::End::enter, text};
  }
}

}  // namespace suri::os
