#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <string>

#include "cli/line_reader.h"

namespace suri::cli {

constexpr size_t kMaxRecordBytes = size_t{16} << 20;

/// One input of `suri embed`.
struct EmbedRecord {
  std::string text;
  /// As JSON; empty for none.
  std::string id;
  /// Where it begins, such as "notes.csv, line 3".
  std::string place;
};

/// Finds the records in the lines of one input, and holds no more of it than the record in hand.
/// Its errors name their place.
class RecordParser {
 public:
  virtual ~RecordParser() = default;
  /// Appends the records that `line` completes.
  virtual void feed(const LineReader::Line& line, std::deque<EmbedRecord>& records) = 0;
  /// Throws if the input has ended in the middle of something.
  virtual void finish() const {}
};

/// In each of these, `field` names the key or the column that holds the text.
std::unique_ptr<RecordParser> json_lines_parser(std::string field);
/// One array, or values that follow one another. It takes long lines in pieces.
std::unique_ptr<RecordParser> json_parser(std::string field);
/// CSV or TSV with a header, which also shows the separator. It needs the blank lines.
std::unique_ptr<RecordParser> table_parser(std::string field);

/// Whether `line` is how a JSON or JSON Lines file of records would begin.
bool looks_like_json(const std::string& line);

}  // namespace suri::cli
