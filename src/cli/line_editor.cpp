#include "cli/line_editor.h"

#include <histedit.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "cli/console.h"
#include "suri/error.h"

namespace suri::cli {
namespace {

constexpr int kHistorySize = 1000;
// Brackets the parts of a prompt that take no room on the screen.
constexpr char kInvisible = '\1';

char* current_prompt(EditLine* editor) {
  void* prompt = nullptr;
  el_get(editor, EL_CLIENTDATA, &prompt);
  return static_cast<std::string*>(prompt)->data();
}

}  // namespace

struct LineEditor::State {
  bool color = false;
  std::string prompt;
  std::unique_ptr<History, void (*)(History*)> past{history_init(), history_end};
  // It draws on standard error, which leaves standard output to the replies.
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor{el_init("suri", stdin, stderr, stderr),
                                                        el_end};
};

LineEditor::LineEditor(bool color) : state_(std::make_unique<State>()) {
  if (!state_->editor || !state_->past) throw Error("cannot start the line editor");
  state_->color = color;
  HistEvent event;
  history(state_->past.get(), &event, H_SETSIZE, kHistorySize);
  EditLine* editor = state_->editor.get();
  el_set(editor, EL_CLIENTDATA, &state_->prompt);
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
}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read_message() {
  EditLine* editor = state_->editor.get();
  std::string message;
  bool warned = false;
  while (true) {
    const std::string mark = message.empty() ? ">" : ".";
    state_->prompt = state_->color ? "\1\x1b[1;32m\1" + mark + "\1\x1b[0m\1 " : mark + " ";
    int count = 0;
    const char* typed = el_gets(editor, &count);
    if (typed == nullptr) {
      const bool interrupted = count < 0 && errno == EINTR;
      note("");
      const LineInfoW* line = el_wline(editor);
      const bool empty = message.empty() && line->lastchar == line->buffer;
      if (!interrupted || (empty && warned)) return std::nullopt;
      if (empty) note("Press Ctrl-C again, or Ctrl-D, to leave.");
      warned = empty;
      message.clear();
      continue;
    }
    std::string line = typed;
    while (line.ends_with('\n') || line.ends_with('\r')) line.pop_back();
    HistEvent event;
    if (!line.empty()) history(state_->past.get(), &event, H_ENTER, line.c_str());
    message += line;
    if (!line.ends_with('\\')) return message;
    message.back() = '\n';
  }
}

}  // namespace suri::cli
