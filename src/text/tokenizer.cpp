#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizers.h"
#include "text/tokenizer/vocabulary.h"

namespace suri {

/// The special tokens that a model wants around its input.
struct Frame {
  std::optional<Token> bos;
  std::optional<Token> eos;
  std::optional<Token> opening;
  std::optional<Token> closing;
  /// Between the texts of a pair.
  std::vector<Token> separator;
  /// Whether the second text of a pair has token type 1.
  bool pair_has_types = false;
};

namespace {

using namespace tokenizer;

/// Encoders count a word's bytes in 32 bits.
constexpr size_t kMaxTextBytes = size_t{1} << 30;

/// BERT's [CLS] and [SEP] are not optional, whatever a file's flags say.
Frame read_bert_frame(const Metadata& metadata, const Vocabulary& vocabulary) {
  Frame frame{.pair_has_types = true};
  frame.bos =
      vocabulary.read_id(metadata, metadata.contains(key::kCls) ? key::kCls : key::kBos, 101);
  frame.eos = vocabulary.read_id(metadata, key::kEos);
  frame.opening = frame.bos;
  frame.closing = vocabulary.read_id(metadata, key::kSeparator, frame.eos.value_or(102));
  if (frame.closing) frame.separator = {*frame.closing};
  return frame;
}

/// Where the file is silent, the defaults are llama.cpp's.
Frame read_flagged_frame(const Metadata& metadata, const Vocabulary& vocabulary) {
  const bool is_llama = vocabulary.kind() == Kind::sentence_piece;
  const bool is_t5 = vocabulary.kind() == Kind::unigram;
  const auto pre = find_pre_tokenizer(metadata.text(key::kPre).value_or(""));
  Frame frame;
  frame.bos = vocabulary.read_id(metadata, key::kBos, is_llama ? 1 : kNoToken);
  frame.eos = vocabulary.read_id(metadata, key::kEos, is_llama ? 2 : is_t5 ? 1 : kNoToken);
  if (metadata.flag(key::kAddBos).value_or(is_llama || (pre && pre->adds_bos))) {
    frame.opening = frame.bos;
  }
  if (metadata.flag(key::kAddEos).value_or(is_t5)) frame.closing = frame.eos;
  if (frame.closing) frame.separator = {*frame.closing};
  // RoBERTa's family both closes the first text and separates it from the second.
  const auto separator = vocabulary.read_id(metadata, key::kSeparator);
  if (separator && metadata.flag(key::kAddSeparator).value_or(frame.opening && frame.closing)) {
    frame.separator.push_back(*separator);
  }
  return frame;
}

Frame read_frame(const Metadata& metadata, const Vocabulary& vocabulary) {
  Frame frame = vocabulary.kind() == Kind::word_piece ? read_bert_frame(metadata, vocabulary)
                                                      : read_flagged_frame(metadata, vocabulary);
  if (metadata.contains(key::kPairSeparator)) {
    frame.separator = vocabulary.read_ids(metadata, key::kPairSeparator);
  }
  frame.pair_has_types = metadata.flag(key::kPairHasTypes).value_or(frame.pair_has_types);
  return frame;
}

std::vector<Token> read_suppressed_tokens(const Metadata& metadata, const Vocabulary& vocabulary) {
  std::vector<Token> tokens = vocabulary.read_ids(metadata, key::kSuppressed);
  std::sort(tokens.begin(), tokens.end());
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  if (std::ssize(tokens) == vocabulary.size()) fail("{} names every token", key::kSuppressed);
  return tokens;
}

std::unique_ptr<Encoder> make_encoder(const Metadata& metadata, const Vocabulary& vocabulary) {
  if (vocabulary.kind() == Kind::byte_bpe) return make_byte_bpe(metadata, vocabulary);
  if (vocabulary.kind() == Kind::word_piece) return make_word_piece(metadata, vocabulary);
  return make_sentence_piece(metadata, vocabulary);
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const Metadata& metadata)
      : vocabulary(metadata),
        frame(read_frame(metadata, vocabulary)),
        end_tokens(find_end_tokens(metadata, vocabulary, frame.eos)),
        suppressed_tokens(read_suppressed_tokens(metadata, vocabulary)),
        added_tokens(metadata, vocabulary),
        normalizer(metadata, vocabulary.kind()),
        encoder(make_encoder(metadata, vocabulary)) {}

  Vocabulary vocabulary;
  Frame frame;
  std::vector<Token> end_tokens;
  std::vector<Token> suppressed_tokens;
  AddedTokens added_tokens;
  Normalizer normalizer;
  std::unique_ptr<Encoder> encoder;
};

Tokenizer::Tokenizer(const Metadata& metadata) : parts_(std::make_unique<Parts>(metadata)) {}
Tokenizer::Tokenizer(Tokenizer&& other) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&& other) noexcept = default;
Tokenizer::~Tokenizer() = default;

int Tokenizer::size() const { return parts_->vocabulary.size(); }
std::optional<Token> Tokenizer::bos() const { return parts_->frame.bos; }
std::optional<Token> Tokenizer::eos() const { return parts_->frame.eos; }
std::span<const Token> Tokenizer::end_tokens() const { return parts_->end_tokens; }
std::span<const Token> Tokenizer::suppressed_tokens() const { return parts_->suppressed_tokens; }
int Tokenizer::closing_token_count() const { return parts_->frame.closing ? 1 : 0; }

bool Tokenizer::ends_reply(Token token) const {
  return std::binary_search(parts_->end_tokens.begin(), parts_->end_tokens.end(), token);
}

std::vector<Token> Tokenizer::encode(std::string_view text, TokenizeOptions options,
                                     std::span<const ByteRange> literal) const {
  std::vector<Token> tokens;
  for (const Segment& segment : parts_->added_tokens.split(text, options.parse_special, literal)) {
    const std::string plain =
        parts_->normalizer.apply(segment.text, segment.text.data() == text.data());
    if (plain.size() > kMaxTextBytes) {
      fail("a text of {} is too long to tokenize; the limit is {}", format_bytes(plain.size()),
           format_bytes(kMaxTextBytes));
    }
    parts_->encoder->encode(plain, tokens);
    if (segment.token != kNoToken) tokens.push_back(segment.token);
  }
  if (options.add_special) {
    const Frame& frame = parts_->frame;
    if (frame.opening && (tokens.empty() || tokens[0] != *frame.opening)) {
      tokens.insert(tokens.begin(), *frame.opening);
    }
    if (frame.closing) tokens.push_back(*frame.closing);
  }
  return tokens;
}

TokenPair Tokenizer::encode_pair(std::string_view query, std::string_view document) const {
  const Frame& frame = parts_->frame;
  TokenPair pair{.tokens = encode(query, {})};
  if (frame.opening) pair.tokens.insert(pair.tokens.begin(), *frame.opening);
  pair.tokens.insert(pair.tokens.end(), frame.separator.begin(), frame.separator.end());
  pair.types.resize(pair.tokens.size(), 0);
  for (const Token token : encode(document, {})) pair.tokens.push_back(token);
  if (frame.closing) pair.tokens.push_back(*frame.closing);
  pair.types.resize(pair.tokens.size(), frame.pair_has_types ? 1 : 0);
  return pair;
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool render_special) const {
  const Vocabulary& vocabulary = parts_->vocabulary;
  const SpacePrefix prefix = parts_->normalizer.space_prefix();
  // Whether a space that comes next is one that encoding added.
  bool follows_prefix = prefix != SpacePrefix::never || vocabulary.kind() == Kind::word_piece;
  std::string text;
  for (const Token token : tokens) {
    std::string_view bytes = piece(token, render_special);
    if (bytes.empty()) continue;
    const bool is_added =
        vocabulary.is_special(token) || vocabulary.type(token) == TokenType::user_defined;
    if (follows_prefix && !is_added && bytes[0] == ' ') bytes.remove_prefix(1);
    follows_prefix = is_added && prefix == SpacePrefix::extra;
    text += bytes;
  }
  return text;
}

std::string_view Tokenizer::piece(Token token, bool render_special) const {
  if (token < 0 || token >= size()) {
    fail("token {} is outside the vocabulary of {} tokens", token, size());
  }
  const Vocabulary& vocabulary = parts_->vocabulary;
  return render_special || !vocabulary.is_special(token) ? vocabulary.piece(token) : "";
}

}  // namespace suri
