#include "cli/word_wrap.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

namespace suri::cli {

std::string WordWrap::push(std::string_view text, int columns) {
  columns_ = columns;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    const std::string_view letter = text.substr(0, std::max<ptrdiff_t>(length, 1));
    if (letter == " " || letter == "\t" || letter == "\n") {
      add_blank(letter.front());
    } else {
      add_letter(letter, length < 0 ? 1 : utf8proc_charwidth(code));
    }
    text.remove_prefix(letter.size());
  }
  return std::exchange(ready_, {});
}

std::string WordWrap::finish() {
  place_word();
  return std::exchange(ready_, {});
}

void WordWrap::add_blank(char blank) {
  constexpr int kTabStop = 8;
  place_word();
  is_word_placed_ = false;
  if (blank == '\n') {
    ready_ += (word_column_ < columns_ ? gap_ : "") + blank;
    gap_.clear();
    word_column_ = 0;
    line_has_word_ = false;
  } else {
    gap_ += blank;
    word_column_ += blank == ' ' ? 1 : kTabStop - word_column_ % kTabStop;
  }
}

void WordWrap::add_letter(std::string_view letter, int width) {
  // Chinese and Japanese have no spaces, and may break before any of their wide letters.
  if (width > 1) {
    place_word();
    is_word_placed_ = false;
  }
  word_ += letter;
  word_width_ += width;
  if (!is_word_placed_ && word_width_ < columns_) return;
  place_word();
  is_word_placed_ = true;
}

void WordWrap::place_word() {
  if (word_.empty()) return;
  if (!line_has_word_ && word_.starts_with("```")) is_in_code_ = !is_in_code_;
  // The last column stays empty, since some terminals start a line as soon as it is filled.
  if (line_has_word_ && !is_word_placed_ && !is_in_code_ &&
      word_column_ + word_width_ >= columns_) {
    gap_ = "\n";
    word_column_ = 0;
  }
  ready_ += std::exchange(gap_, {}) + std::exchange(word_, {});
  word_column_ += std::exchange(word_width_, 0);
  if (word_column_ > columns_) word_column_ = (word_column_ - 1) % std::max(columns_, 1) + 1;
  line_has_word_ = true;
}

}  // namespace suri::cli
