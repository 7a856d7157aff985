#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "suri/token.h"
#include "text/tokenizer/keys.h"

namespace suri::tokenizer {

constexpr Token kNoToken = -1;

/// The values of "tokenizer.ggml.model": "gpt2", "llama", "bert" and "t5". A `CharacterBpe` is
/// `sentence_piece`, whatever its file calls it.
enum class Kind { byte_bpe, sentence_piece, word_piece, unigram };

/// The byte that a token spelled "<0xNN>" stands for.
std::optional<uint8_t> fallback_byte(std::string_view spelling);

/// Every token's type and bytes, with the file's spelling of bytes and spaces undone.
class Vocabulary {
 public:
  explicit Vocabulary(const Metadata& metadata);

  Kind kind() const { return kind_; }
  int size() const { return static_cast<int>(types_.size()); }
  TokenType type(Token token) const { return types_[token]; }
  bool is_special(Token token) const {
    return type(token) == TokenType::control || type(token) == TokenType::unknown;
  }
  std::string_view piece(Token token) const {
    return {bytes_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
  }
  /// Where a piece starts when all are laid end to end. `size()` gives their total.
  size_t offset(Token token) const { return offsets_[token]; }

  /// The token that plain text may become, or kNoToken. Never a special token, so that no merge
  /// can forge one.
  Token find(std::string_view piece) const { return slots_[slot_of(piece)]; }
  /// The first token of any type with this spelling, or else `usual`. Takes linear time.
  Token find_any(std::string_view spelling, Token usual = kNoToken) const;
  /// The size of the longest piece that `find` knows.
  size_t longest() const { return longest_; }
  /// The "<0xNN>" token, or kNoToken.
  Token byte_fallback(char byte) const { return byte_fallbacks_[static_cast<uint8_t>(byte)]; }
  std::optional<Token> unknown() const { return unknown_; }

  // Readers of keys that must agree with the vocabulary. They throw if one does not.
  /// Without the key, or with -1 there, gives `usual` if there is such a token.
  std::optional<Token> read_id(const Metadata& metadata, std::string_view key,
                               Token usual = kNoToken) const;
  std::vector<Token> read_ids(const Metadata& metadata, std::string_view key) const;
  std::vector<float> read_scores(const Metadata& metadata) const;

 private:
  void read_types(const Metadata& metadata, const std::vector<std::string_view>& spellings);
  /// Returns whether plain text can become the token.
  bool append_piece(Token token, std::string_view spelling);
  size_t slot_of(std::string_view piece) const;
  Token checked(std::string_view key, int64_t id) const;

  Kind kind_;
  std::vector<TokenType> types_;
  std::string bytes_;
  std::vector<uint32_t> offsets_;
  /// Open addressing, at most half full.
  std::vector<Token> slots_;
  size_t longest_ = 0;
  std::array<Token, 256> byte_fallbacks_{};
  std::optional<Token> unknown_;
};

}  // namespace suri::tokenizer
