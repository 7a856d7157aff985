#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "text/tokenizer/vocabulary.h"

namespace suri::tokenizer {

struct SourceToken {
  std::string text;
  TokenType type = TokenType::unused;
  float score = 0;
  bool strips_left = false;
  bool strips_right = false;
  bool is_normalized = false;
  bool is_single_word = false;
};

/// What a post-processor puts around one text, and between two.
struct SourceFrame {
  std::vector<Token> opening;
  std::vector<Token> closing;
  std::vector<Token> separator;
  bool pair_has_types = false;
};

/// A tokenizer on its way from a Hugging Face folder to GGUF keys.
struct Source {
  /// Throws for an id that the model has no row for.
  SourceToken& at(int64_t id);

  Kind kind = Kind::byte_bpe;
  /// Whether a SentencePiece-style BPE is written with its merges, as Gemma 4's, or with scores.
  bool keeps_merges = false;
  /// One for each row of the model. Those that no file names stay unused.
  std::vector<SourceToken> tokens;
  std::optional<Token> unknown;
  std::optional<Token> bos;
  std::optional<Token> eos;
  std::optional<SourceFrame> frame;
};

// Each reader fills `source`, whose tokens are already sized, and sets the keys that describe the
// algorithm. The caller names the file in errors.
void read_tokenizer_json(const nlohmann::json& file, Source& source, Metadata& metadata);
void read_sentence_piece_model(const std::filesystem::path& path, Source& source,
                               Metadata& metadata);

/// `token` is an AddedToken object of `tokenizers`.
void add_token(int64_t id, const nlohmann::json& token, Source& source);

/// Null if `object` is not an object or has no such member.
const nlohmann::json& member(const nlohmann::json& object, std::string_view name);

}  // namespace suri::tokenizer
