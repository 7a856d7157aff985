#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "base/format.h"
#include "base/plain_text.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/record_parser.h"
#include "suri/error.h"

namespace suri::cli {
namespace {

using Cells = std::vector<std::string>;

/// No text holds it, so it parts nothing.
constexpr char kNoSeparator = '\0';

/// Splits one row as RFC 4180 does. A quote that does not open its cell is ordinary text.
class RowSplitter {
 public:
  explicit RowSplitter(char separator) : separator_(separator) {}

  /// False while a quoted cell is open, and the row goes on in the next line.
  bool add(std::string_view line) {
    for (const char c : line) take(c);
    if (state_ == State::quoted) cells.back() += '\n';
    return state_ != State::quoted;
  }

  Cells cells{""};
  /// Text followed a closing quote, so the quotes were not put there by these rules.
  bool has_stray_quote = false;

 private:
  enum class State { leading_blanks, plain, quoted, after_quote, closed };

  void take(char c) {
    std::string& cell = cells.back();
    if (state_ == State::quoted) {
      if (c == '"') state_ = State::after_quote;
      if (c != '"') cell += c;
    } else if (c == separator_) {
      cells.emplace_back();
      state_ = State::leading_blanks;
    } else if (c == '"' && state_ == State::leading_blanks) {
      cell.clear();
      state_ = State::quoted;
    } else if (c == '"' && state_ == State::after_quote) {
      cell += c;
      state_ = State::quoted;
    } else if (state_ == State::after_quote || state_ == State::closed) {
      has_stray_quote |= c != ' ';
      state_ = State::closed;
    } else {
      cell += c;
      if (c != ' ') state_ = State::plain;
    }
  }

  char separator_;
  State state_ = State::leading_blanks;
};

bool is_blank_row(const Cells& cells) {
  return std::all_of(cells.begin(), cells.end(),
                     [](const std::string& cell) { return trim(cell).empty(); });
}

/// The columns called `name`, or else those called so in another letter case.
std::vector<size_t> find_columns(const Cells& header, const std::string& name) {
  std::vector<size_t> exact;
  std::vector<size_t> loose;
  for (size_t i = 0; i < header.size(); ++i) {
    if (trim(header[i]) == name) exact.push_back(i);
    if (upper_case(trim(header[i])) == upper_case(name)) loose.push_back(i);
  }
  return exact.empty() ? loose : exact;
}

class TableParser : public RecordParser {
 public:
  explicit TableParser(std::string field) : field_(std::move(field)) {}

  void feed(const LineReader::Line& line, std::deque<EmbedRecord>& records) override {
    if (row_bytes_ == 0) {
      if (trim(line.text).empty()) return;
      place_ = line.place;
    }
    row_bytes_ += line.text.size() + 1;
    if (row_bytes_ > kMaxRecordBytes) {
      reject("the row is over " + format_bytes(kMaxRecordBytes) + "; is a quote left open?");
    }
    if (header_.empty()) return add_to_header(line.text);
    const bool is_first_line = !row_;
    if (!row_) row_.emplace(separator_);
    const bool is_complete = row_->add(line.text);
    if (row_->has_stray_quote) {
      // Many programs write TSV with no quoting at all.
      if (separator_ != '\t' || !is_first_line) {
        reject("text follows a closing quote; quote the whole cell, and double the quotes in it");
      }
      row_->cells = split(line.text, separator_);
    } else if (!is_complete) {
      return;
    }
    add_row(row_->cells, records);
    row_.reset();
    row_bytes_ = 0;
  }

  void finish() const override {
    if (row_bytes_ > 0) reject("a quote in this row is never closed");
  }

 private:
  void add_to_header(const std::string& line) {
    header_text_ += line;
    header_quotes_ += std::count(line.begin(), line.end(), '"');
    if (header_quotes_ % 2 == 1) {
      header_text_ += '\n';
      return;
    }
    row_bytes_ = 0;
    const std::string text = std::exchange(header_text_, "");
    if (text.starts_with("sep=") && text.size() == 5) {
      separators_ = text.substr(4);  // Excel's way to state it
    } else if (text.find_first_not_of(separators_ + " \"") != std::string::npos) {
      read_header(text);
    }
  }

  /// The separator is the one that leaves a column with the wanted name.
  void read_header(const std::string& text) {
    Cells widest;
    for (const char separator : separators_ + kNoSeparator) {
      RowSplitter row(separator);
      if (!row.add(text) || row.has_stray_quote) continue;
      if (row.cells.size() > widest.size()) widest = row.cells;
      if (row.cells.size() == 1 && separator != kNoSeparator) continue;
      const std::vector<size_t> columns = find_columns(row.cells, field_);
      if (columns.empty()) continue;
      if (columns.size() > 1 || !header_.empty()) {
        reject("more than one column is called \"" + field_ + "\"; rename the others");
      }
      header_ = row.cells;
      separator_ = separator;
      text_column_ = columns.front();
    }
    if (header_.empty()) reject_header(widest);
    const std::vector<size_t> ids = find_columns(header_, "id");
    if (ids.size() > 1) reject("more than one column is called \"id\"; rename the others");
    if (!ids.empty()) id_column_ = ids.front();
    is_padded_ = std::any_of(header_.begin(), header_.end(),
                             [](const std::string& name) { return trim(name) != name; });
  }

  [[noreturn]] void reject_header(const Cells& names) const {
    constexpr size_t kMostListedBytes = 300;
    std::string list;
    for (const std::string& name : names) list += (list.empty() ? "\"" : ", \"") + name + '"';
    if (list.size() > kMostListedBytes) list.replace(kMostListedBytes, list.size(), "...");
    reject("the first row must be a header with a column \"" + field_ + "\", but it has " + list +
           "; --field names another column, and --input-format text embeds whole lines");
  }

  void add_row(const Cells& cells, std::deque<EmbedRecord>& records) const {
    // Spreadsheets save empty rows, and files that were joined repeat their header.
    if (header_.size() > 1 && (is_blank_row(cells) || cells == header_)) return;
    if (cells.size() != header_.size()) {
      reject(
          format("the header has {} cells, but this row has {}; a cell that holds the separator or "
                 "a line break needs quotes",
                 header_.size(), cells.size()));
    }
    const auto cell = [&](size_t column) {
      return is_padded_ ? std::string(trim(cells[column])) : cells[column];
    };
    const std::string id = id_column_ ? cell(*id_column_) : "";
    records.push_back({cell(text_column_), id.empty() ? "" : nlohmann::json(id).dump(), place_});
  }

  [[noreturn]] void reject(const std::string& problem) const {
    throw Error(place_ + ": " + problem);
  }

  std::string field_;
  /// Those that the header may use.
  std::string separators_ = ",;\t|";
  std::string header_text_;
  size_t header_quotes_ = 0;

  Cells header_;
  char separator_ = kNoSeparator;
  size_t text_column_ = 0;
  std::optional<size_t> id_column_;
  /// Blanks around the header's names show that those around a cell are layout.
  bool is_padded_ = false;

  /// The row in hand.
  std::optional<RowSplitter> row_;
  std::string place_;
  size_t row_bytes_ = 0;
};

}  // namespace

std::unique_ptr<RecordParser> table_parser(std::string field) {
  return std::make_unique<TableParser>(std::move(field));
}

}  // namespace suri::cli
