#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/arguments.h"

namespace suri::cli {

/// The lines of -f, -p or standard input, read as they are needed. Blank lines are left out, and a
/// byte-order mark and the kind of line end make no difference.
class LineReader {
 public:
  struct Line {
    /// Valid UTF-8.
    std::string text;
    /// Such as "notes.txt, line 3".
    std::string place;
    /// The bytes of the input up to this line's end.
    uint64_t end = 0;
  };

  explicit LineReader(const InputArguments& input);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  /// Nothing at the end, or, without `wait`, if a whole line has not arrived yet.
  std::optional<Line> next(bool wait);
  /// In bytes, or zero if the input is not a regular file.
  uint64_t size() const { return size_; }

 private:
  std::optional<Line> take_buffered();
  void read_more();

  std::string name_ = "standard input";
  int descriptor_ = -1;
  uint64_t size_ = 0;
  bool ended_ = false;
  std::string buffer_;
  /// In the buffer: where the next line starts, and how far it is known not to end.
  size_t start_ = 0;
  size_t scanned_ = 0;
  /// Bytes that have left the buffer.
  uint64_t dropped_ = 0;
  uint64_t lines_ = 0;
  bool after_carriage_return_ = false;
};

}  // namespace suri::cli
