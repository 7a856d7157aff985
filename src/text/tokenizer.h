#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "suri/token.h"
#include "text/marked_text.h"

namespace suri {

/// Text to tokens and back, as the model's own tokenizer does it. Safe to share between threads.
class Tokenizer {
 public:
  /// Reads the "tokenizer.ggml.*" keys, and keeps no reference to `metadata`.
  explicit Tokenizer(const Metadata& metadata);

  int size() const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  /// Every token that ends a reply: EOS, end of turn and their like, in ascending order.
  std::span<const Token> end_tokens() const;

  /// No control token is matched where it would overlap one of the ascending `literal` ranges.
  /// `add_special` never gives a second BOS to a text that begins with one.
  std::vector<Token> encode(std::string_view text, TokenizeOptions options,
                            std::span<const ByteRange> literal = {}) const;
  /// The inverse of `encode`. Throws for a token outside the vocabulary.
  std::string decode(std::span<const Token> tokens, bool render_special) const;
  /// The bytes that a token adds in the middle of a text. A control token adds none unless
  /// `render_special`. Throws for a token outside the vocabulary.
  std::string_view piece(Token token, bool render_special) const;
};

}  // namespace suri
