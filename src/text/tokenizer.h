#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "suri/token.h"
#include "text/marked_text.h"

namespace suri {

/// Two texts as one input of a cross-encoder.
struct TokenPair {
  std::vector<Token> tokens;
  /// For each token, its row of the model's token-type table.
  std::vector<int32_t> types;
};

/// Text to tokens and back, as the model's own tokenizer does it. Safe to share between threads.
class Tokenizer {
 public:
  /// Reads the "tokenizer.ggml.*" keys, and keeps no reference to `metadata`.
  explicit Tokenizer(const Metadata& metadata);
  Tokenizer(Tokenizer&& other) noexcept;
  Tokenizer& operator=(Tokenizer&& other) noexcept;
  ~Tokenizer();

  int size() const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  /// Every token that ends a reply: EOS, end of turn and their like, in ascending order.
  std::span<const Token> end_tokens() const;
  bool ends_reply(Token token) const;
  /// The tokens that the model must never write, in ascending order.
  std::span<const Token> suppressed_tokens() const;
  /// How many tokens `add_special` and `encode_pair` put at the end. Truncation should keep them.
  int closing_token_count() const;

  /// No control token is matched where it would overlap one of the ascending `literal` ranges.
  /// `add_special` never gives a second BOS to a text that begins with one. A `CancelScope` can
  /// stop it.
  std::vector<Token> encode(std::string_view text, TokenizeOptions options,
                            std::span<const ByteRange> literal = {}) const;
  /// Both texts, read literally, with the special tokens that the model wants around and between.
  TokenPair encode_pair(std::string_view query, std::string_view document) const;
  /// The inverse of `encode`. Throws for a token outside the vocabulary.
  std::string decode(std::span<const Token> tokens, bool render_special) const;
  /// The bytes that a token adds in the middle of a text. A control token adds none unless
  /// `render_special`. Throws for a token outside the vocabulary.
  std::string_view piece(Token token, bool render_special) const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace suri
