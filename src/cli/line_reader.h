#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/os/file.h"
#include "cli/arguments.h"

namespace suri::cli {

/// The lines of -f, -p or standard input, read as they are needed. A byte-order mark and
/// the kind of line end make no difference.
class LineReader {
 public:
  enum class Unit {
    /// Blank lines are left out.
    filled_line,
    line,
    /// A line, or part of a long one, so that no line is too long.
    piece,
  };

  struct Line {
    /// Valid UTF-8.
    std::string text;
    /// Such as "notes.txt, line 3".
    std::string place;
    /// The bytes of the input up to this line's end.
    uint64_t end = 0;
    /// False for a piece that its line goes on after.
    bool is_whole = true;
  };

  explicit LineReader(const TextSource& source, Unit unit = Unit::filled_line);

  /// Nothing at the end, or, without `wait`, if a whole line has not arrived yet.
  std::optional<Line> next(bool wait);
  bool ended() const { return !file_ && start_ == buffer_.size(); }

 private:
  std::optional<Line> take_buffered();
  void read_more(const os::File& file);

  Unit unit_;
  std::string name_ = "-p";
  /// Absent once all has been read.
  std::optional<os::File> file_;
  std::string buffer_;
  /// In the buffer: where the next line starts, and how far it is known not to end.
  size_t start_ = 0;
  size_t scanned_ = 0;
  /// Bytes that have left the buffer.
  uint64_t dropped_ = 0;
  uint64_t lines_ = 0;
  bool after_carriage_return_ = false;
  bool at_line_start_ = true;
};

}  // namespace suri::cli
