#include "text/tokenizer/vocabulary.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/tokenizer/pre_tokenizers.h"
#include "text/tokenizer/unicode.h"

namespace suri::tokenizer {
namespace {

constexpr size_t kMaxTokens = size_t{1} << 24;
constexpr size_t kMaxBytes = size_t{1} << 30;

Kind read_kind(const Metadata& metadata) {
  const auto model = metadata.text(key::kModel);
  if (!model) fail("{} is missing, so the file has no tokenizer", key::kModel);
  if (find_character_bpe(metadata)) return Kind::sentence_piece;
  if (*model == "gpt2") return Kind::byte_bpe;
  if (*model == "llama") return Kind::sentence_piece;
  if (*model == "bert") return Kind::word_piece;
  if (*model == "t5") return Kind::unigram;
  fail("{} is '{}', but only gpt2, llama, gemma4, bert and t5 tokenizers are supported",
       key::kModel, printable(*model));
}

void check_count(std::string_view key, size_t count, size_t tokens) {
  if (count < tokens) fail("{} has {} entries, but {} has {}", key, count, key::kTokens, tokens);
}

/// Older converters left turn markers as ordinary tokens, which a user's text could then forge.
bool is_turn_marker(std::string_view spelling) {
  constexpr std::string_view kMarkers[] = {
      "<|endoftext|>",       "<|end_of_text|>",   "<|im_start|>",      "<|im_end|>",
      "<|eot_id|>",          "<|eom_id|>",        "<|end|>",           "<start_of_turn>",
      "<end_of_turn>",       "<|system|>",        "<|user|>",          "<|assistant|>",
      "<|start_header_id|>", "<|end_header_id|>", "<|start_of_role|>", "<|end_of_role|>",
      "<｜User｜>",          "<｜Assistant｜>"};
  return spelling.starts_with('<') &&
         std::find(std::begin(kMarkers), std::end(kMarkers), spelling) != std::end(kMarkers);
}

}  // namespace

std::optional<uint8_t> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return {};
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return byte;
}

Vocabulary::Vocabulary(const Metadata& metadata) : kind_(read_kind(metadata)) {
  const auto spellings = metadata.texts(key::kTokens);
  if (!spellings || spellings->empty()) fail("{} is missing or empty", key::kTokens);
  size_t total = 0;
  for (const std::string_view spelling : *spellings) total += spelling.size();
  if (spellings->size() > kMaxTokens || total > kMaxBytes) {
    fail("{} has more than {} tokens or {}", key::kTokens, kMaxTokens, format_bytes(kMaxBytes));
  }
  read_types(metadata, *spellings);

  byte_fallbacks_.fill(kNoToken);
  slots_.assign(std::bit_ceil(2 * spellings->size()), kNoToken);
  bytes_.reserve(total);
  offsets_.assign(spellings->size() + 1, 0);
  for (Token token = 0; token < size(); ++token) {
    const bool is_reachable = append_piece(token, (*spellings)[token]);
    offsets_[token + 1] = static_cast<uint32_t>(bytes_.size());
    if (!is_reachable) continue;
    slots_[slot_of(piece(token))] = token;
    longest_ = std::max(longest_, piece(token).size());
  }

  constexpr Token kUsualUnknown[] = {kNoToken, 0, 100, 2};  // by Kind
  unknown_ = read_id(metadata, key::kUnknown, kUsualUnknown[static_cast<int>(kind_)]);
}

void Vocabulary::read_types(const Metadata& metadata,
                            const std::vector<std::string_view>& spellings) {
  types_.assign(spellings.size(), TokenType::normal);
  if (const auto types = metadata.integers(key::kTypes)) {
    check_count(key::kTypes, types->size(), types_.size());
    for (Token token = 0; token < size(); ++token) {
      const int64_t type = (*types)[token];
      if (type < 0 || type > static_cast<int>(TokenType::byte)) {
        fail("{} gives token {} the unknown type {}", key::kTypes, token, type);
      }
      types_[token] = type == 0 ? TokenType::unused : static_cast<TokenType>(type);
    }
  } else {
    for (const std::string_view key : {key::kBos, key::kEos, key::kUnknown}) {
      if (const auto token = read_id(metadata, key)) types_[*token] = TokenType::control;
    }
  }
  const bool has_fallbacks = kind_ == Kind::sentence_piece || kind_ == Kind::unigram;
  for (Token token = 0; token < size(); ++token) {
    if (is_turn_marker(spellings[token])) {
      types_[token] = TokenType::control;
    } else if (has_fallbacks && fallback_byte(spellings[token])) {
      types_[token] = TokenType::byte;
    } else if (type(token) == TokenType::byte) {
      types_[token] = TokenType::normal;
    }
  }
}

bool Vocabulary::append_piece(Token token, std::string_view spelling) {
  if (type(token) == TokenType::unused) return false;
  if (const auto byte = fallback_byte(spelling); byte && type(token) == TokenType::byte) {
    byte_fallbacks_[*byte] = token;
    bytes_ += static_cast<char>(*byte);
    return false;
  }
  if (kind_ == Kind::byte_bpe && type(token) == TokenType::normal) {
    if (append_spelled_bytes(spelling, bytes_)) return true;
    bytes_.resize(offsets_[token]);
  }
  if (kind_ == Kind::byte_bpe || is_special(token)) {
    bytes_ += spelling;
    return false;
  }
  if (kind_ == Kind::word_piece) {
    if (spelling.starts_with(kSpaceMark) && spelling != kSpaceMark) {
      bytes_ += ' ';
      spelling.remove_prefix(kSpaceMark.size());
    } else if (spelling.starts_with("##▁")) {
      spelling.remove_prefix(2);  // a piece that continues a word with the mark itself
    }
    bytes_ += spelling;
    return true;
  }
  if (type(token) != TokenType::user_defined) {
    append_unmarked(spelling, bytes_);
    return true;
  }
  // Inside an added token, as in "<｜fim▁hole｜>", the mark stands for itself.
  for (; spelling.starts_with(kSpaceMark); spelling.remove_prefix(kSpaceMark.size())) bytes_ += ' ';
  bytes_ += spelling;
  return true;
}

size_t Vocabulary::slot_of(std::string_view piece) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>{}(piece)&mask;
  while (slots_[slot] != kNoToken && this->piece(slots_[slot]) != piece) slot = (slot + 1) & mask;
  return slot;
}

Token Vocabulary::find_any(std::string_view spelling, Token usual) const {
  for (Token token = 0; token < size(); ++token) {
    if (type(token) != TokenType::unused && piece(token) == spelling) return token;
  }
  return usual;
}

Token Vocabulary::checked(std::string_view key, int64_t id) const {
  if (id < 0 || id >= size()) {
    fail("{} names token {}, but the vocabulary has {} tokens", key, id, size());
  }
  return static_cast<Token>(id);
}

std::optional<Token> Vocabulary::read_id(const Metadata& metadata, std::string_view key,
                                         Token usual) const {
  // Older converters write -1 for a token that the model lacks, often as an unsigned number.
  const int64_t id = metadata.integer(key).value_or(-1);
  if (id != -1 && id != UINT32_MAX) return checked(key, id);
  if (usual != kNoToken && usual < size()) return usual;
  return {};
}

std::vector<Token> Vocabulary::read_ids(const Metadata& metadata, std::string_view key) const {
  std::vector<Token> tokens;
  if (const auto ids = metadata.integers(key)) {
    for (const int64_t id : *ids) tokens.push_back(checked(key, id));
  }
  return tokens;
}

std::vector<float> Vocabulary::read_scores(const Metadata& metadata) const {
  auto scores = metadata.reals(key::kScores).value_or(std::vector<float>(size()));
  check_count(key::kScores, scores.size(), types_.size());
  for (Token token = 0; token < size(); ++token) {
    if (std::isnan(scores[token])) fail("{} is not a number for token {}", key::kScores, token);
  }
  return scores;
}

}  // namespace suri::tokenizer
