// SentencePiece's two algorithms. Both work on characters, and choose among pieces by their scores.
// A `CharacterBpe` has a list of merges in place of scores.

#include <algorithm>
#include <bit>
#include <bitset>

#include "base/error.h"
#include "base/log.h"
#include "text/tokenizer/cancel_check.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/merge_ranks.h"
#include "text/tokenizer/pre_tokenizers.h"
#include "text/tokenizer/unicode.h"

namespace suri::tokenizer {
namespace {

/// Bounds the work of Unigram at each character.
constexpr size_t kMaxUnigramPieceBytes = 512;

/// Appends pieces to a list of tokens, and stands in for text that the vocabulary lacks.
class Output {
 public:
  Output(const Vocabulary& vocabulary, bool unknown_for_each, std::vector<Token>& tokens)
      : vocabulary_(vocabulary), unknown_for_each_(unknown_for_each), tokens_(tokens) {}

  void add(Token token, std::string_view text) {
    const auto has_fallback = [&](char byte) {
      return vocabulary_.byte_fallback(byte) != kNoToken;
    };
    const bool is_unknown =
        token == kNoToken && !std::all_of(text.begin(), text.end(), has_fallback);
    if (token != kNoToken) {
      tokens_.push_back(token);
    } else if (!is_unknown) {
      for (const char byte : text) tokens_.push_back(vocabulary_.byte_fallback(byte));
    } else if (const auto unknown = vocabulary_.unknown(); unknown && !follows_unknown_) {
      tokens_.push_back(*unknown);
    }
    follows_unknown_ = is_unknown && !unknown_for_each_;
  }

 private:
  const Vocabulary& vocabulary_;
  /// Otherwise a run of unknown characters is one token.
  bool unknown_for_each_;
  std::vector<Token>& tokens_;
  bool follows_unknown_ = false;
};

/// Says when a text begins no longer piece, so that a search can stop early. It keeps one bit for
/// each hash of such a beginning, so now and then it lets a search go on in vain.
class Beginnings {
 public:
  /// That of the empty text is zero.
  using Hash = uint64_t;

  static Hash extended(Hash hash, std::string_view bytes) {
    for (const uint8_t byte : bytes) hash = (hash + byte + 1) * 0x9E3779B97F4A7C15;
    return hash;
  }

  Beginnings() = default;

  explicit Beginnings(const Vocabulary& vocabulary)
      : bits_(std::bit_ceil(2 * vocabulary.offset(vocabulary.size()) + 1)) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
      Hash hash = 0;
      for (std::string_view rest = vocabulary.piece(token); !rest.empty();) {
        bits_[index(hash)] = true;
        const size_t size = character_at(rest, 0).size;
        hash = extended(hash, rest.substr(0, size));
        rest.remove_prefix(size);
      }
    }
  }

  bool may_go_on(Hash hash) const { return bits_[index(hash)]; }

 private:
  size_t index(Hash hash) const { return (hash >> 32) & (bits_.size() - 1); }

  std::vector<bool> bits_;
};

class SentencePiece final : public Encoder {
 public:
  SentencePiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        scores_(vocabulary.read_scores(metadata)),
        unknown_for_each_(metadata.flag(key::kUnknownForEach).value_or(false)) {
    constexpr double kUnknownPenalty = 10;
    unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - kUnknownPenalty;
    for (Token token = 0; token < vocabulary.size(); ++token) {
      const std::string_view piece = vocabulary.piece(token);
      for (size_t at = 1; at < piece.size(); ++at) joined_[pair_before(piece, at)] = true;
    }
    const std::optional<CharacterBpe> bpe = find_character_bpe(metadata);
    if (bpe) ranks_.emplace(metadata, vocabulary);
    if (metadata.flag(key::kSplitSpaces).value_or(bpe && bpe->has_spaced_words)) {
      for (size_t byte = 0; byte < 256; ++byte) joined_[byte << 8 | ' '] = false;
    }
    if (vocabulary.kind() == Kind::unigram) {
      if (vocabulary.longest() > kMaxUnigramPieceBytes) {
        fail("{} has a token of {} bytes, and the limit for Unigram is {}", key::kTokens,
             vocabulary.longest(), kMaxUnigramPieceBytes);
      }
      beginnings_ = Beginnings(vocabulary);
    } else if (vocabulary.find("\n") == kNoToken && vocabulary.byte_fallback('\n') == kNoToken) {
      warn("{} lacks the byte 0x0A (newline), so the model cannot see line breaks", key::kTokens);
    }
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    Output output(vocabulary_, unknown_for_each_, tokens);
    CancelCheck cancel;
    Merger merger;
    std::vector<Step> steps;
    // Cutting where no piece could span changes nothing, and keeps the working set small.
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      do {
        cancel.step();
        end += character_at(text, end).size;
      } while (end < text.size() && joined_[pair_before(text, end)]);
      const std::string_view word = text.substr(begin, end - begin);
      if (vocabulary_.kind() == Kind::unigram) {
        encode_likeliest(word, steps, output);
      } else {
        encode_merged(word, merger, output);
      }
    }
  }

 private:
  /// The last piece of the likeliest division of the word up to some byte.
  struct Step {
    double score = 0;
    Token token = kNoToken;
    /// Zero until some piece ends here.
    uint32_t size = 0;
  };

  static size_t pair_before(std::string_view text, size_t at) {
    return size_t{static_cast<uint8_t>(text[at - 1])} << 8 | static_cast<uint8_t>(text[at]);
  }

  /// BPE: the neighbours that make the piece of highest score merge first.
  void encode_merged(std::string_view word, Merger& merger, Output& output) const {
    merger.clear();
    for (size_t at = 0; at < word.size();) {
      const size_t size = character_at(word, at).size;
      merger.add(vocabulary_.find(word.substr(at, size)), at, at + size);
      at += size;
    }
    merger.run(
        [&](auto& left, auto& right) {
          if (ranks_) return ranks_->find(word, left, right);
          const Token token = vocabulary_.find(word.substr(left.begin, right.end - left.begin));
          return token == kNoToken ? Merge{} : Merge{token, -scores_[token]};
        },
        [&](auto& symbol) {
          output.add(symbol.token, word.substr(symbol.begin, symbol.end - symbol.begin));
        });
  }

  /// Unigram: the division with the highest sum of scores, by Viterbi's algorithm.
  void encode_likeliest(std::string_view word, std::vector<Step>& steps, Output& output) const {
    steps.assign(word.size() + 1, {});
    CancelCheck cancel;
    for (size_t begin = 0; begin < word.size(); begin += character_at(word, begin).size) {
      cancel.step();
      const size_t limit =
          std::min(word.size(), begin + std::max<size_t>(vocabulary_.longest(), 1));
      Beginnings::Hash hash = 0;
      for (size_t end = begin; end < limit && (end == begin || beginnings_.may_go_on(hash));) {
        const bool is_one_character = end == begin;
        const size_t size = character_at(word, end).size;
        hash = Beginnings::extended(hash, word.substr(end, size));
        end += size;
        const Token token = vocabulary_.find(word.substr(begin, end - begin));
        if (token == kNoToken && !is_one_character) continue;
        const double score =
            steps[begin].score + (token == kNoToken ? unknown_score_ : scores_[token]);
        if (steps[end].size == 0 || score > steps[end].score) {
          steps[end] = {score, token, static_cast<uint32_t>(end - begin)};
        }
      }
    }
    // Moves each step of the best path from the byte where it ends to the one where it begins.
    Step step = steps.back();
    for (size_t at = word.size(); at > 0; std::swap(step, steps[at])) at -= step.size;
    for (size_t at = 0; at < word.size(); at += steps[at].size) {
      output.add(steps[at].token, word.substr(at, steps[at].size));
    }
  }

  const Vocabulary& vocabulary_;
  std::vector<float> scores_;
  std::optional<MergeRanks> ranks_;
  bool unknown_for_each_;
  double unknown_score_ = 0;
  /// The pairs of bytes that are neighbours in some piece.
  std::bitset<65536> joined_;
  /// For Unigram only.
  Beginnings beginnings_;
};

}  // namespace

std::unique_ptr<Encoder> make_sentence_piece(const Metadata& metadata,
                                             const Vocabulary& vocabulary) {
  return std::make_unique<SentencePiece>(metadata, vocabulary);
}

}  // namespace suri::tokenizer
