#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/format.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/record_parser.h"
#include "suri/error.h"

namespace suri::cli {
namespace {

std::string id_of(const nlohmann::json& record) {
  const auto id = record.find("id");
  if (id == record.end()) return "";
  if (id->is_structured()) throw Error("\"id\" must be a string or a number");
  // A whole number beyond 64 bits has been rounded to a double, and would come out changed.
  if (id->is_number_float() && std::abs(id->get<double>()) >= 0x1p63) {
    throw Error("\"id\" is too large to keep exactly; write it as a string");
  }
  return id->dump();
}

/// `json` is a string, or an object with its text under `field`.
EmbedRecord json_record(const std::string& json, const std::string& field,
                        const std::string& place) {
  try {
    const auto record = nlohmann::json::parse(json, nullptr, false);
    if (record.is_discarded()) {
      throw Error(
          "this is not one JSON value; if the input is of another kind, see --input-format");
    }
    if (record.is_string()) return {record.get<std::string>(), "", place};
    if (!record.is_object()) throw Error("a record must be a JSON string or object");
    const auto text = record.find(field);
    if (text == record.end()) throw Error("there is no \"" + field + "\"; --field names another");
    if (!text->is_string()) throw Error("\"" + field + "\" must be a string");
    return {text->get<std::string>(), id_of(record), place};
  } catch (const Error& error) {
    throw Error(place + ": " + error.what());
  }
}

class JsonLinesParser : public RecordParser {
 public:
  explicit JsonLinesParser(std::string field) : field_(std::move(field)) {}

  void feed(const LineReader::Line& line, std::deque<EmbedRecord>& records) override {
    records.push_back(json_record(line.text, field_, line.place));
  }

 private:
  std::string field_;
};

/// Only finds where each item ends. The library then reads the item, and judges its syntax.
class JsonParser : public RecordParser {
 public:
  explicit JsonParser(std::string field) : field_(std::move(field)) {}

  void feed(const LineReader::Line& line, std::deque<EmbedRecord>& records) override {
    line_place_ = line.place;
    for (const char c : line.text) take(c, records);
    if (line.is_whole) take('\n', records);
  }

  void finish() const override {
    if (!item_.empty()) throw Error(item_place_ + ": the input ends before this record does");
    if (next_ == Next::first_item || next_ == Next::item || next_ == Next::comma) {
      reject("the input ends before the array's ]");
    }
  }

 private:
  /// What may come between items. `value` is for a file that is no array.
  enum class Next { anything, value, first_item, item, comma, nothing };

  void take(char c, std::deque<EmbedRecord>& records) {
    if (item_.empty() && !begins_item(c)) return;
    item_ += c;
    if (item_.size() > kMaxRecordBytes) {
      throw Error(item_place_ + ": the record is over " + format_bytes(kMaxRecordBytes));
    }
    if (std::exchange(escaped_, false)) return;
    if (c == '"') {
      in_string_ = !in_string_;
    } else if (in_string_) {
      escaped_ = c == '\\';
    } else if (c == '{' || c == '[') {
      ++depth_;
    } else if (c == '}' || c == ']') {
      --depth_;
    }
    if (in_string_ || depth_ > 0) return;
    records.push_back(json_record(std::exchange(item_, ""), field_, item_place_));
  }

  /// Follows the punctuation between items.
  bool begins_item(char c) {
    if (c == ' ' || c == '\t' || c == '\n') return false;
    if (next_ == Next::nothing) reject("there is more after the array's ]");
    if (next_ == Next::anything && c == '[') {
      next_ = Next::first_item;
    } else if ((next_ == Next::first_item || next_ == Next::comma) && c == ']') {
      next_ = Next::nothing;
    } else if (next_ == Next::comma) {
      if (c != ',') reject(format("a comma or ] must follow item {}", items_));
      next_ = Next::item;
    } else {
      const bool in_array = next_ == Next::first_item || next_ == Next::item;
      item_place_ = line_place_ + (in_array ? format(", item {}", ++items_) : "");
      if (c == ']') reject("a comma is followed by no item");
      if (c != '"' && c != '{') {
        throw Error(item_place_ +
                    ": a record must be a JSON string or object, but this begins with " + c);
      }
      next_ = in_array ? Next::comma : Next::value;
      return true;
    }
    return false;
  }

  [[noreturn]] void reject(const std::string& problem) const {
    throw Error(line_place_ + ": " + problem);
  }

  std::string field_;
  std::string line_place_;
  Next next_ = Next::anything;
  size_t items_ = 0;
  std::string item_;
  std::string item_place_;
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace

std::unique_ptr<RecordParser> json_lines_parser(std::string field) {
  return std::make_unique<JsonLinesParser>(std::move(field));
}

std::unique_ptr<RecordParser> json_parser(std::string field) {
  return std::make_unique<JsonParser>(std::move(field));
}

bool looks_like_json(const std::string& line) {
  const std::string_view text = trim(line);
  if (!text.starts_with('{') && !text.starts_with('[')) return false;
  // Prose may open with a bracket too, as in "[1] See below".
  const std::string_view rest = trim(text.substr(1));
  return rest.empty() || rest.starts_with('"') || (text[0] == '[' && rest.starts_with('{'));
}

}  // namespace suri::cli
