#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/cancel_check.h"
#include "text/tokenizer/pre_tokenizers.h"
#include "text/tokenizer/unicode.h"

namespace suri::tokenizer {
namespace {

/// Bounds the work of matching at each byte of a text.
constexpr size_t kMaxAddedTokenBytes = 1024;

constexpr std::string_view kEndNames[] = {
    "</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "[EOS]", "[EOT]",
    "<EOT>", "▁<EOT>", "<|end|>", "<|eot|>", "<|eot_id|>", "<|eom_id|>", "<|im_end|>",
    "<end_of_turn>", "<end_of_utterance>", "<turn|>", "<|return|>", "<|call|>", "<|calls|>",
    "<|flush|>", "<|tool_response>", "<|observation|>", "[e~[", "<|ifm|im_end|>",
    // These end the middle of a fill-in-the-middle completion.
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<|fim_repo|>", "<|repo_name|>", "<fim-repo>",
    "<reponame>", "<|file_sep|>"};

std::vector<bool> read_token_set(const Metadata& metadata, const Vocabulary& vocabulary,
                                 std::string_view key) {
  std::vector<bool> set(vocabulary.size());
  for (const Token token : vocabulary.read_ids(metadata, key)) set[token] = true;
  return set;
}

/// Files from other converters do not record that ModernBERT's mask swallows the space before it.
std::vector<bool> read_left_strippers(const Metadata& metadata, const Vocabulary& vocabulary) {
  std::vector<bool> set = read_token_set(metadata, vocabulary, key::kStripLeft);
  const std::string_view name = pre_tokenizer_name(metadata);
  if ((name == "modern-bert" || name == "mmbert") && !metadata.contains(key::kStripLeft)) {
    if (const auto mask = vocabulary.read_id(metadata, key::kMask)) set[*mask] = true;
  }
  return set;
}

/// Files from other converters do not record that Phi-3's tokens swallow following whitespace.
bool is_unmarked_phi3(const Metadata& metadata, const Vocabulary& vocabulary) {
  if (vocabulary.kind() != Kind::sentence_piece || metadata.contains(key::kStripRight)) {
    return false;
  }
  // Some Phi-3 files are rearranged as the llama architecture, but they keep these tokens.
  constexpr Token kPlaceholder = 32002;
  return vocabulary.size() > kPlaceholder && vocabulary.piece(kPlaceholder) == "<|placeholder1|>";
}

bool touches_word(std::string_view text, size_t begin, size_t end) {
  if (end < text.size() && is_word_character(character_at(text, end).code)) return true;
  // Of the sizes that the character before could have, only its own gives a valid one.
  for (size_t size = 1; size <= std::min<size_t>(begin, 4); ++size) {
    const Character before = character_at(text, begin - size);
    if (before.code >= 0) return before.size == size && is_word_character(before.code);
  }
  return false;
}

}  // namespace

AddedTokens::AddedTokens(const Metadata& metadata, const Vocabulary& vocabulary)
    : AddedTokens(metadata, vocabulary, nullptr) {}

AddedTokens::AddedTokens(const Metadata& metadata, const Vocabulary& vocabulary,
                         const Respell& respell) {
  const std::vector<bool> normalized = read_token_set(metadata, vocabulary, key::kNormalized);
  const std::vector<bool> single_word = read_token_set(metadata, vocabulary, key::kSingleWord);
  const std::vector<bool> strips_left = read_left_strippers(metadata, vocabulary);
  const std::vector<bool> strips_right = read_token_set(metadata, vocabulary, key::kStripRight);
  const bool is_phi3 = is_unmarked_phi3(metadata, vocabulary);
  for (Token token = 0; token < vocabulary.size(); ++token) {
    std::string_view text = vocabulary.piece(token);
    const bool is_special = vocabulary.is_special(token);
    if (!is_special && vocabulary.type(token) != TokenType::user_defined) {
      if (!single_word[token]) continue;
      text = without_leading_whitespace(text);  // as WordPiece marks the start of a word
    }
    if (text.size() > kMaxAddedTokenBytes) {
      fail("{}: added token {} has {} bytes, and the limit is {}", key::kTokens, token, text.size(),
           kMaxAddedTokenBytes);
    }
    // No other spelling may turn into a control token, whatever the file says.
    const bool is_normalized = normalized[token] && !is_special;
    if (is_normalized != static_cast<bool>(respell)) continue;
    std::string spelling = is_normalized ? respell(text) : std::string(text);
    if (spelling.empty()) continue;
    const bool phi3_strips = is_phi3 && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
    is_first_byte_[static_cast<uint8_t>(spelling[0])] = true;
    entries_.push_back({std::move(spelling), token, is_special, strips_left[token],
                        strips_right[token] || phi3_strips, single_word[token]});
  }
  std::stable_sort(entries_.begin(), entries_.end(),
                   [](const Entry& a, const Entry& b) { return a.text < b.text; });
  entries_.erase(std::unique(entries_.begin(), entries_.end(),
                             [](const Entry& a, const Entry& b) { return a.text == b.text; }),
                 entries_.end());
}

const AddedTokens::Entry* AddedTokens::match(std::string_view text, size_t special_room) const {
  const Entry* longest = nullptr;
  auto begin = entries_.begin();
  auto end = entries_.end();
  // Each entry in [begin, end) is longer than `depth` and agrees with the text up to there.
  for (size_t depth = 0; depth < text.size() && begin != end; ++depth) {
    const auto byte = static_cast<uint8_t>(text[depth]);
    const auto byte_of = [&](const Entry& entry) {
      return static_cast<uint8_t>(entry.text[depth]);
    };
    begin = std::partition_point(begin, end, [&](const Entry& e) { return byte_of(e) < byte; });
    end = std::partition_point(begin, end, [&](const Entry& e) { return byte_of(e) == byte; });
    if (begin != end && begin->text.size() == depth + 1) {
      if (!begin->is_special || depth < special_room) longest = &*begin;
      ++begin;
    }
  }
  return longest;
}

std::vector<Segment> AddedTokens::split(std::string_view text, bool parse_special,
                                        std::span<const ByteRange> literal) const {
  std::vector<Segment> segments;
  size_t start = 0;
  CancelCheck cancel;
  for (size_t at = 0; at < text.size();) {
    cancel.step();
    const Entry* entry = nullptr;
    if (is_first_byte_[static_cast<uint8_t>(text[at])]) {
      while (!literal.empty() && literal[0].end <= std::max(at, literal[0].begin)) {
        literal = literal.subspan(1);
      }
      const size_t limit = literal.empty() ? text.size() : std::max(at, literal[0].begin);
      entry = match(text.substr(at), parse_special ? limit - at : 0);
    }
    if (entry == nullptr) {
      ++at;
      continue;
    }
    if (entry->is_single_word && touches_word(text, at, at + entry->text.size())) {
      at += entry->text.size();
      continue;
    }
    const std::string_view plain = text.substr(start, at - start);
    segments.push_back(
        {entry->strips_left ? without_trailing_whitespace(plain) : plain, entry->token});
    at += entry->text.size();
    if (entry->strips_right) at = text.size() - without_leading_whitespace(text.substr(at)).size();
    start = at;
  }
  segments.push_back({text.substr(start), kNoToken});
  return segments;
}

std::vector<Token> find_end_tokens(const Metadata& metadata, const Vocabulary& vocabulary,
                                   std::optional<Token> eos) {
  std::vector<Token> tokens;
  bool has_channels = false;
  bool has_observations = false;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view name = vocabulary.piece(token);
    // To Gemma, "</s>" is an HTML tag.
    const bool is_added = vocabulary.type(token) == TokenType::user_defined && name != "</s>";
    if (!is_added && vocabulary.type(token) != TokenType::control) continue;
    if (std::find(std::begin(kEndNames), std::end(kEndNames), name) == std::end(kEndNames))
      continue;
    tokens.push_back(token);
    has_channels |= name == "<|call|>" || name == "<|calls|>";
    has_observations |= name == "<|observation|>";
  }
  // GLM has no marker for the end of a turn. It writes the role that is to speak next.
  if (const Token user = has_observations ? vocabulary.find_any("<|user|>") : kNoToken;
      user != kNoToken) {
    tokens.push_back(user);
  }
  // In gpt-oss's format, "<|end|>" closes one of several messages in a reply.
  if (has_channels) {
    std::erase_if(tokens, [&](Token token) { return vocabulary.piece(token) == "<|end|>"; });
  }
  for (const auto token :
       {eos, vocabulary.read_id(metadata, key::kEot), vocabulary.read_id(metadata, key::kEom)}) {
    if (token) tokens.push_back(*token);
  }
  for (const std::string_view list : {key::kEndTokens, key::kEosList}) {
    for (const Token token : vocabulary.read_ids(metadata, list)) tokens.push_back(token);
  }
  std::sort(tokens.begin(), tokens.end());
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

}  // namespace suri::tokenizer
