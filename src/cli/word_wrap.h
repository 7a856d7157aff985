#pragma once

#include <string>
#include <string_view>

namespace suri::cli {

/// Breaks text between words as it streams to a terminal. It holds a word back until that is
/// whole. Lines in a fenced block of code stay as they are, so that they can be copied.
class WordWrap {
 public:
  /// What to print now. `text` is UTF-8, with no control character but newline and tab.
  std::string push(std::string_view text, int columns);
  /// What has been held back.
  std::string finish();

 private:
  void add_blank(char blank);
  void add_letter(std::string_view letter, int width);
  void place_word();

  std::string ready_;
  int columns_ = 0;
  /// The blanks before `word_`, and the column that they lead to.
  std::string gap_;
  int word_column_ = 0;
  std::string word_;
  int word_width_ = 0;
  /// The word is longer than a line, so it is printed as it comes.
  bool is_word_placed_ = false;
  bool line_has_word_ = false;
  bool is_in_code_ = false;
};

}  // namespace suri::cli
