// WordPiece, as in BERT: cleaned words are covered greedily by their longest known prefixes.

#include <utf8proc.h>

#include <algorithm>

#include "text/tokenizer/cancel_check.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/unicode.h"

namespace suri::tokenizer {
namespace {

bool is_discarded(int32_t code) {
  if (code < 0 || code == 0xFFFD) return true;
  if (code == '\t' || code == '\n' || code == '\r') return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

bool is_ideograph(int32_t code) {
  // As `tokenizers` has them: its Extension E starts 256 code points late.
  constexpr std::pair<int32_t, int32_t> kBlocks[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return std::any_of(std::begin(kBlocks), std::end(kBlocks),
                     [&](auto block) { return code >= block.first && code <= block.second; });
}

/// In ASCII, symbols count too.
bool is_punctuation(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_PC &&
         category <= (code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

class WordPiece final : public Encoder {
 public:
  WordPiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        // Most files do not say, but only a cased vocabulary has capitals.
        lowercase_(metadata.flag(key::kLowercase).value_or(vocabulary.find(" A") == kNoToken)),
        strip_accents_(metadata.flag(key::kStripAccents).value_or(lowercase_)),
        split_ideographs_(metadata.flag(key::kSplitIdeographs).value_or(true)),
        max_word_characters_(metadata.integer(key::kMaxWordCharacters).value_or(100)) {}

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    std::string word = " ";  // Pieces that start a word start with a space.
    int64_t characters = 0;
    const auto end_word = [&] {
      if (characters > 0) encode_word(word, characters, tokens);
      word.resize(1);
      characters = 0;
    };
    CancelCheck cancel;
    for (const int32_t code : cleaned(text)) {
      cancel.step();
      if (is_whitespace(code)) {
        end_word();
        continue;
      }
      const bool stands_alone = is_punctuation(code) || (split_ideographs_ && is_ideograph(code));
      if (stands_alone) end_word();
      characters += append_in_case(code, word);
      if (stands_alone) end_word();
    }
    end_word();
  }

  std::string respelled(std::string text) const override {
    std::string result;
    CancelCheck cancel;
    for (const int32_t code : cleaned(text)) {
      cancel.step();
      const bool stands_alone = split_ideographs_ && is_ideograph(code);
      if (stands_alone) result += ' ';
      append_in_case(is_whitespace(code) ? ' ' : code, result);
      if (stands_alone) result += ' ';
    }
    return result;
  }

 private:
  /// Returns how many characters it appended.
  int append_in_case(int32_t code, std::string& text) const {
    if (lowercase_) return append_lowercase(code, text);
    append_character(code, text);
    return 1;
  }

  std::vector<int32_t> cleaned(std::string_view text) const {
    std::vector<int32_t> codes;
    codes.reserve(text.size());
    CancelCheck cancel;
    for (size_t at = 0; at < text.size();) {
      cancel.step();
      const Character character = character_at(text, at);
      if (!is_discarded(character.code)) codes.push_back(character.code);
      at += character.size;
    }
    if (strip_accents_) {
      codes = decomposed(codes, false);
      std::erase_if(codes,
                    [](int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_MN; });
    }
    return codes;
  }

  void encode_word(std::string_view word, int64_t characters, std::vector<Token>& tokens) const {
    const size_t first = tokens.size();
    while (!word.empty() && characters <= max_word_characters_) {
      size_t size = std::min(word.size(), vocabulary_.longest());
      while (size > 0 && vocabulary_.find(word.substr(0, size)) == kNoToken) --size;
      if (size == 0) break;
      tokens.push_back(vocabulary_.find(word.substr(0, size)));
      word.remove_prefix(size);
    }
    if (word.empty()) return;
    tokens.resize(first);
    if (const auto unknown = vocabulary_.unknown()) tokens.push_back(*unknown);
  }

  const Vocabulary& vocabulary_;
  bool lowercase_;
  bool strip_accents_;
  bool split_ideographs_;
  /// A longer word is unknown.
  int64_t max_word_characters_;
};

}  // namespace

std::unique_ptr<Encoder> make_word_piece(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<WordPiece>(metadata, vocabulary);
}

}  // namespace suri::tokenizer
