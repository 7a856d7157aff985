#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "cli/arguments.h"
#include "cli/line_reader.h"
#include "cli/record_parser.h"

namespace suri::cli {

/// The records of every -p and -f in turn, or of standard input, read as they are needed.
class EmbedInput {
 public:
  /// Throws for a file that cannot be read, so that no work is done before that shows.
  explicit EmbedInput(const Arguments& arguments);

  /// Nothing at the end, or, without `wait`, if a whole record has not arrived yet.
  std::optional<EmbedRecord> next(bool wait);
  uint64_t bytes_read() const { return bytes_before_ + bytes_of_current_; }
  /// In bytes, or zero if an input is not a regular file.
  uint64_t size() const { return size_; }

 private:
  /// False if there is nothing more to read for now.
  bool read_more(bool wait);
  void open(const TextSource& source);

  const EmbedArguments& arguments_;
  std::vector<TextSource> sources_;
  size_t opened_ = 0;
  std::optional<LineReader> reader_;
  std::unique_ptr<RecordParser> parser_;
  std::deque<EmbedRecord> records_;
  /// What went wrong after `records_`.
  std::exception_ptr failure_;
  uint64_t size_ = 0;
  uint64_t bytes_before_ = 0;
  uint64_t bytes_of_current_ = 0;
};

}  // namespace suri::cli
