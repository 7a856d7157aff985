#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "text/tokenizer/vocabulary.h"

namespace suri::tokenizer {

/// One kind of tokenizer's way from normalised plain text to tokens.
class Encoder {
 public:
  virtual ~Encoder() = default;
  /// Appends to `tokens`. The text may be any bytes.
  virtual void encode(std::string_view text, std::vector<Token>& tokens) const = 0;
  /// What `encode` would itself change in the spelling of a text. Encoding that gives the same.
  virtual std::string respelled(std::string text) const { return text; }
};

// Each encoder refers to its vocabulary.
std::unique_ptr<Encoder> make_byte_bpe(const Metadata& metadata, const Vocabulary& vocabulary);
/// For both of SentencePiece's algorithms: BPE and Unigram.
std::unique_ptr<Encoder> make_sentence_piece(const Metadata& metadata,
                                             const Vocabulary& vocabulary);
std::unique_ptr<Encoder> make_word_piece(const Metadata& metadata, const Vocabulary& vocabulary);

}  // namespace suri::tokenizer
