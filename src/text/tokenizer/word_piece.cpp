// WordPiece, as in BERT: cleaned words are covered greedily by their longest known prefixes.

#include <utf8proc.h>

#include <algorithm>

#include "text/tokenizer/encoder.h"
#include "text/tokenizer/unicode.h"

namespace suri::tokenizer {
namespace {

/// A longer word is unknown.
constexpr size_t kMaxWordCharacters = 100;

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
        split_ideographs_(metadata.flag(key::kSplitIdeographs).value_or(true)) {}

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    std::string word = " ";  // Pieces that start a word start with a space.
    size_t characters = 0;
    const auto end_word = [&] {
      if (characters > 0) encode_word(word, characters, tokens);
      word.resize(1);
      characters = 0;
    };
    for (const int32_t code : cleaned(text)) {
      if (is_whitespace(code)) {
        end_word();
        continue;
      }
      const bool stands_alone = is_punctuation(code) || (split_ideographs_ && is_ideograph(code));
      if (stands_alone) end_word();
      append_character(lowercase_ ? utf8proc_tolower(code) : code, word);
      ++characters;
      if (lowercase_ &&
          code == 0x130) {  // İ is the one capital whose small form is two characters.
        append_character(0x307, word);
        ++characters;
      }
      if (stands_alone) end_word();
    }
    end_word();
  }

 private:
  std::vector<int32_t> cleaned(std::string_view text) const {
    std::vector<int32_t> codes;
    codes.reserve(text.size());
    for (size_t at = 0; at < text.size();) {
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

  void encode_word(std::string_view word, size_t characters, std::vector<Token>& tokens) const {
    const size_t first = tokens.size();
    while (!word.empty() && characters <= kMaxWordCharacters) {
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
};

}  // namespace

std::unique_ptr<Encoder> make_word_piece(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<WordPiece>(metadata, vocabulary);
}

}  // namespace suri::tokenizer
