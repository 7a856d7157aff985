#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace suri::jinja {

struct Token {
  enum class Type : uint8_t {
    kText,
    kOutputBegin,
    kOutputEnd,
    kBlockBegin,
    kBlockEnd,
    kName,
    kString,
    kInteger,
    kFloat,
    kOperator,
    kEnd,
  };

  Type type = Type::kEnd;
  /// For a string, with its escapes decoded.
  std::string text;
  int line = 1;
  int64_t integer = 0;
  double real = 0;
};

/// Splits a template into tokens, dropping comments and applying white space control as jinja2 does
/// with `trim_blocks` and `lstrip_blocks`.
class Lexer {
 public:
  explicit Lexer(std::string_view source);

  Token next();
  /// Where the latest token began.
  int line() const { return line_; }

 private:
  std::string_view rest() const { return std::string_view(source_).substr(offset_); }
  bool take(std::string_view text);
  void skip_spaces();
  void update_line();

  Token next_outside_tag();
  Token next_inside_tag();
  /// The text up to the tag at `tag`, less the white space that the tag strips.
  Token text_before(size_t tag);
  bool take_tag_end(std::string_view closer);
  bool take_raw_begin();
  Token read_raw();
  void skip_comment();

  Token read_number();
  std::string take_digits(std::string_view digits);
  Token read_string();
  std::string read_escape();
  Token read_operator();

  std::string source_;
  size_t offset_ = 0;
  int line_ = 1;
  size_t line_counted_to_ = 0;
  /// What ends the tag that we are in. Empty outside tags.
  std::string_view closer_;
  int open_brackets_ = 0;
};

}  // namespace suri::jinja
