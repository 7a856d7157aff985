#pragma once

#include <memory>
#include <optional>
#include <string>

namespace suri::cli {

/// Reads messages from the terminal, with editing and history.
/// SIGINT must be caught, without SA_RESTART, for Ctrl-C to clear a line.
class LineEditor {
 public:
  explicit LineEditor(bool color);
  ~LineEditor();

  /// The next message, in which a backslash at the end of a line continues it. Nothing at the end
  /// of the input, which is Ctrl-D, or Ctrl-C twice on an empty line.
  std::optional<std::string> read_message();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace suri::cli
