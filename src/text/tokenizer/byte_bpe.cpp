// Byte-level BPE, as in GPT-2: patterns cut the text into words, and ranked merges join bytes.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "formats/bytes.h"
#include "text/tokenizer/cancel_check.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/merge_ranks.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/pre_tokenizers.h"

namespace suri::tokenizer {
namespace {

PreTokenizer read_pre_tokenizer(const Metadata& metadata) {
  const std::string_view name = pre_tokenizer_name(metadata);
  const std::optional<PreTokenizer> known = find_pre_tokenizer(name);
  PreTokenizer result = known.value_or(PreTokenizer{.splits = {std::string(kByteLevelPattern)}});
  if (const auto splits = metadata.texts(key::kSplits)) {
    const auto byte_splits =
        metadata.texts(key::kByteSplits).value_or(std::vector<std::string_view>());
    result.splits = {splits->begin(), splits->end()};
    result.byte_splits = {byte_splits.begin(), byte_splits.end()};
  } else if (name.empty()) {
    warn(
        "{} is missing, so text is split as for GPT-2, which may worsen answers; name the model's "
        "own pre-tokenizer with --override-kv {}=str:NAME",
        key::kPre, key::kPre);
  } else if (!known) {
    fail(
        "{} is '{}', a pre-tokenizer that suri does not have; if a known one splits text in the "
        "same way, name it with --override-kv {}=str:NAME",
        key::kPre, printable(abridged(name)), key::kPre);
  }
  result.ignore_merges = metadata.flag(key::kIgnoreMerges).value_or(result.ignore_merges);
  return result;
}

/// Real vocabularies omit rare control bytes and the lead bytes of the emptiest planes.
bool is_common_byte(int byte) {
  return byte == '\t' || byte == '\n' || byte == '\r' || (byte >= ' ' && byte < 0x7F) ||
         (byte >= 0x80 && byte < 0xC0) || (byte >= 0xC2 && byte <= 0xF0);
}

class ByteBpe final : public Encoder {
 public:
  ByteBpe(const Metadata& metadata, const Vocabulary& vocabulary, const PreTokenizer& pre)
      : vocabulary_(vocabulary),
        ranks_(metadata, vocabulary),
        splitter_(pre.splits, key::kSplits),
        byte_splitter_(pre.byte_splits, key::kByteSplits),
        ignore_merges_(pre.ignore_merges) {
    const bool has_stand_in = metadata.flag(key::kUnknownForEach).value_or(false);
    const Token stand_in = has_stand_in ? vocabulary.unknown().value_or(kNoToken) : kNoToken;
    std::string lacking;
    for (int byte = 0; byte < 256; ++byte) {
      byte_tokens_[byte] = vocabulary.find(std::string(1, static_cast<char>(byte)));
      if (byte_tokens_[byte] == kNoToken) byte_tokens_[byte] = stand_in;
      if (byte_tokens_[byte] != kNoToken || !is_common_byte(byte)) continue;
      lacking += format(" 0x{:02X}{}", byte, byte == '\n' ? " (newline)" : "");
    }
    if (!lacking.empty()) {
      warn("{} lacks these bytes, which will be left out of every text:{}", key::kTokens, lacking);
    }
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    Merger merger;
    while (!text.empty()) {
      CancelScope::check();
      // Patterns need valid UTF-8, so a stray byte is a word of its own.
      const size_t valid = valid_prefix_size(text);
      if (valid > 0) encode_valid(text.substr(0, valid), merger, tokens);
      if (valid == text.size()) break;
      encode_word(text.substr(valid, 1), merger, tokens);
      text.remove_prefix(valid + 1);
    }
  }

 private:
  void encode_valid(std::string_view text, Merger& merger, std::vector<Token>& tokens) const {
    std::vector<std::string_view> words = {text};
    splitter_.split(words);
    CancelCheck cancel;
    if (byte_splitter_.empty()) {
      for (const std::string_view word : words) {
        cancel.step();
        encode_word(word, merger, tokens);
      }
      return;
    }
    std::string spelled;
    spelled.reserve(2 * text.size());  // so that it never moves
    for (std::string_view& word : words) {
      cancel.step();
      const size_t begin = spelled.size();
      append_byte_spelling(word, spelled);
      word = std::string_view(spelled).substr(begin);
    }
    byte_splitter_.split(words);
    std::string bytes;
    for (const std::string_view word : words) {
      cancel.step();
      bytes.clear();
      append_spelled_bytes(word, bytes);
      encode_word(bytes, merger, tokens);
    }
  }

  void encode_word(std::string_view word, Merger& merger, std::vector<Token>& tokens) const {
    if (const Token whole = ignore_merges_ ? vocabulary_.find(word) : kNoToken; whole != kNoToken) {
      tokens.push_back(whole);
      return;
    }
    // As in `tokenizers`, a lacking byte is dropped and its neighbours may then merge.
    const auto is_lacking = [&](uint8_t byte) { return byte_tokens_[byte] == kNoToken; };
    std::string kept;
    if (std::any_of(word.begin(), word.end(), is_lacking)) {
      kept = word;
      std::erase_if(kept, is_lacking);
      word = kept;
    }
    merger.clear();
    for (size_t at = 0; at < word.size(); ++at) {
      merger.add(byte_tokens_[static_cast<uint8_t>(word[at])], at, at + 1);
    }
    merger.run([&](auto& left, auto& right) { return ranks_.find(word, left, right); },
               [&](auto& symbol) { tokens.push_back(symbol.token); });
  }

  const Vocabulary& vocabulary_;
  MergeRanks ranks_;
  Splitter splitter_;
  Splitter byte_splitter_;
  bool ignore_merges_;
  std::array<Token, 256> byte_tokens_{};
};

}  // namespace

std::unique_ptr<Encoder> make_byte_bpe(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<ByteBpe>(metadata, vocabulary, read_pre_tokenizer(metadata));
}

}  // namespace suri::tokenizer
