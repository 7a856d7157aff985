#pragma once

#include <memory>
#include <string>

namespace suri::os {

/// Reads lines from the terminal, with editing and history. Only the command is built with it.
class LineEditor {
 public:
  struct Line {
    /// Ctrl-C ends a line only after `catch_ctrl_c`.
    enum class End { enter, ctrl_c, no_more_input } end;
    /// Only Enter gives it. Line breaks that were pasted are in it, as "\n".
    std::string text;
    /// Whether Ctrl-C threw some typing away.
    bool was_begun = false;
  };

  explicit LineEditor(bool color);
  ~LineEditor();

  /// Shows `prompt` and a space on standard error, which leaves standard output to the replies.
  /// Pasted lines are one line. Where the terminal does not mark a paste, that is any line that
  /// follows another at once, and the line break at the end of a paste acts as Enter.
  Line read_line(const std::string& prompt);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace suri::os
