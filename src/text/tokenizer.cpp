#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "formats/bytes.h"
#include "suri/cancel.h"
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
  std::vector<Token> opening;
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

/// An encoder's first token is its CLS, for which some files give no BOS.
std::optional<Token> read_opening(const Metadata& metadata, const Vocabulary& vocabulary,
                                  Token usual) {
  return vocabulary.read_id(metadata, key::kCls,
                            vocabulary.read_id(metadata, key::kBos, usual).value_or(kNoToken));
}

/// BERT's [CLS] and [SEP] are not optional, whatever a file's flags say.
Frame read_bert_frame(const Metadata& metadata, const Vocabulary& vocabulary) {
  Frame frame{.pair_has_types = true};
  frame.bos = read_opening(metadata, vocabulary, vocabulary.find_any("[CLS]", 101));
  frame.eos = vocabulary.read_id(metadata, key::kEos);
  if (frame.bos) frame.opening = {*frame.bos};
  frame.closing = vocabulary.read_id(metadata, key::kSeparator,
                                     frame.eos.value_or(vocabulary.find_any("[SEP]", 102)));
  if (frame.closing) frame.separator = {*frame.closing};
  return frame;
}

/// RoBERTa's family wants <s> and </s>, but its older files lack the flags that say so.
Frame read_roberta_frame(const Metadata& metadata, const Vocabulary& vocabulary) {
  Frame frame;
  frame.bos = read_opening(metadata, vocabulary, vocabulary.find_any("<s>"));
  const auto separator = vocabulary.read_id(metadata, key::kSeparator);
  frame.eos =
      vocabulary.read_id(metadata, key::kEos, separator.value_or(vocabulary.find_any("</s>")));
  if (frame.bos && metadata.flag(key::kAddBos).value_or(true)) frame.opening = {*frame.bos};
  if (metadata.flag(key::kAddEos).value_or(true)) frame.closing = frame.eos;
  if (frame.closing) frame.separator = {*frame.closing};
  // ModernBERT has one token between two texts, though some of its files ask for a second.
  if (frame.closing && metadata.text("general.architecture") == "modern-bert") return frame;
  // It both closes the first text and separates it from the second.
  const bool is_framed = !frame.opening.empty() && frame.closing;
  if (frame.eos && metadata.flag(key::kAddSeparator).value_or(is_framed)) {
    frame.separator.push_back(separator.value_or(*frame.eos));
  }
  return frame;
}

/// Where the file is silent, the defaults are llama.cpp's.
Frame read_decoder_frame(const Metadata& metadata, const Vocabulary& vocabulary) {
  const std::optional<CharacterBpe> bpe = find_character_bpe(metadata);
  const bool is_llama = vocabulary.kind() == Kind::sentence_piece && !bpe;
  const bool is_t5 = vocabulary.kind() == Kind::unigram;
  const auto pre = find_pre_tokenizer(pre_tokenizer_name(metadata));
  Frame frame;
  frame.bos = vocabulary.read_id(metadata, key::kBos, is_llama ? 1 : kNoToken);
  frame.eos = vocabulary.read_id(metadata, key::kEos, is_llama ? 2 : is_t5 ? 1 : kNoToken);
  const bool adds_bos = metadata.flag(key::kAddBos).value_or(is_llama || (pre && pre->adds_bos));
  if (frame.bos && (adds_bos || (bpe && bpe->needs_bos))) frame.opening = {*frame.bos};
  if (metadata.flag(key::kAddEos).value_or(is_t5)) frame.closing = frame.eos;
  return frame;
}

Frame read_frame(const Metadata& metadata, const Vocabulary& vocabulary) {
  const bool is_encoder =
      metadata.text("general.architecture").value_or("").find("bert") != std::string_view::npos;
  Frame frame = vocabulary.kind() == Kind::word_piece ? read_bert_frame(metadata, vocabulary)
                : is_encoder                          ? read_roberta_frame(metadata, vocabulary)
                                                      : read_decoder_frame(metadata, vocabulary);
  if (!frame.opening.empty() && metadata.contains(key::kOpening)) {
    frame.opening = vocabulary.read_ids(metadata, key::kOpening);
  }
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

void refuse_unknown_keys(const Metadata& metadata) {
  for (const std::string_view name : metadata.keys()) {
    const auto is_its_family = [&](std::string_view family) { return name.starts_with(family); };
    if (std::ranges::any_of(key::kClosedFamilies, is_its_family) &&
        std::ranges::count(key::kOfClosedFamilies, name) == 0) {
      fail("the key {} is not one that this version of suri knows", printable(abridged(name)));
    }
  }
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
        encoder(make_encoder(metadata, vocabulary)),
        normalized_tokens(metadata, vocabulary, [this](std::string_view text) {
          return encoder->respelled(normalizer.respelled(text));
        }) {
    refuse_unknown_keys(metadata);
  }

  /// Appends the tokens of raw text that holds none of `added_tokens`.
  void encode_plain(std::string_view text, bool starts_text, std::vector<Token>& tokens) const {
    std::string respelled = normalizer.respelled(text);
    if (normalized_tokens.empty())
      return encode_respelled(std::move(respelled), starts_text, tokens);
    respelled = encoder->respelled(std::move(respelled));
    for (const Segment& segment : normalized_tokens.split(respelled, false, {})) {
      encode_respelled(std::string(segment.text),
                       starts_text && segment.text.data() == respelled.data(), tokens);
      if (segment.token != kNoToken) tokens.push_back(segment.token);
    }
  }

  void encode_respelled(std::string text, bool starts_text, std::vector<Token>& tokens) const {
    CancelScope::check();
    const std::string plain = normalizer.spaced(std::move(text), starts_text);
    if (plain.size() > kMaxTextBytes) {
      fail("a text of {} is too long to tokenize; the limit is {}", format_bytes(plain.size()),
           format_bytes(kMaxTextBytes));
    }
    encoder->encode(plain, tokens);
  }

  Vocabulary vocabulary;
  Frame frame;
  std::vector<Token> end_tokens;
  std::vector<Token> suppressed_tokens;
  AddedTokens added_tokens;
  Normalizer normalizer;
  std::unique_ptr<Encoder> encoder;
  AddedTokens normalized_tokens;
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
    parts_->encode_plain(segment.text, segment.text.data() == text.data(), tokens);
    if (segment.token != kNoToken) tokens.push_back(segment.token);
  }
  if (options.add_special) {
    const Frame& frame = parts_->frame;
    if (!frame.opening.empty() && (tokens.empty() || tokens[0] != frame.opening[0])) {
      tokens.insert(tokens.begin(), frame.opening.begin(), frame.opening.end());
    }
    if (frame.closing) tokens.push_back(*frame.closing);
  }
  return tokens;
}

TokenPair Tokenizer::encode_pair(std::string_view query, std::string_view document) const {
  const Frame& frame = parts_->frame;
  TokenPair pair{.tokens = encode(query, {})};
  pair.tokens.insert(pair.tokens.begin(), frame.opening.begin(), frame.opening.end());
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
