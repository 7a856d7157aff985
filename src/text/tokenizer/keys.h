#pragma once

#include <cstdint>
#include <string_view>

namespace suri::tokenizer {

/// The values of "tokenizer.ggml.token_type", which are also SentencePiece's.
enum class TokenType : uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

namespace key {

constexpr std::string_view kModel = "tokenizer.ggml.model";
constexpr std::string_view kPre = "tokenizer.ggml.pre";
constexpr std::string_view kTokens = "tokenizer.ggml.tokens";
constexpr std::string_view kTypes = "tokenizer.ggml.token_type";
constexpr std::string_view kScores = "tokenizer.ggml.scores";
constexpr std::string_view kMerges = "tokenizer.ggml.merges";
constexpr std::string_view kBos = "tokenizer.ggml.bos_token_id";
constexpr std::string_view kEos = "tokenizer.ggml.eos_token_id";
constexpr std::string_view kEosList = "tokenizer.ggml.eos_token_ids";  // Ollama's
constexpr std::string_view kEot = "tokenizer.ggml.eot_token_id";
constexpr std::string_view kEom = "tokenizer.ggml.eom_token_id";
constexpr std::string_view kUnknown = "tokenizer.ggml.unknown_token_id";
constexpr std::string_view kCls = "tokenizer.ggml.cls_token_id";
constexpr std::string_view kSeparator = "tokenizer.ggml.seperator_token_id";  // sic
constexpr std::string_view kPadding = "tokenizer.ggml.padding_token_id";
constexpr std::string_view kMask = "tokenizer.ggml.mask_token_id";
constexpr std::string_view kAddBos = "tokenizer.ggml.add_bos_token";
constexpr std::string_view kAddEos = "tokenizer.ggml.add_eos_token";
constexpr std::string_view kAddSeparator = "tokenizer.ggml.add_sep_token";
constexpr std::string_view kAddSpacePrefix = "tokenizer.ggml.add_space_prefix";
constexpr std::string_view kRemoveExtraSpaces = "tokenizer.ggml.remove_extra_whitespaces";
constexpr std::string_view kCharacterMap = "tokenizer.ggml.precompiled_charsmap";
constexpr std::string_view kPrependScheme = "tokenizer.ggml.metaspace.prepend_scheme";
constexpr std::string_view kNfc = "tokenizer.ggml.normalizer.nfc";
constexpr std::string_view kLowercase = "tokenizer.ggml.normalizer.lowercase";
constexpr std::string_view kStripAccents = "tokenizer.ggml.normalizer.strip_accents";
constexpr std::string_view kSuppressed = "tokenizer.ggml.suppress_tokens";
constexpr std::string_view kSegmentTypeCount = "tokenizer.ggml.token_type_count";

// What a tokenizer.json can say and GGUF's own keys cannot. docs/tokenizers.md describes each.
constexpr std::string_view kSplits = "tokenizer.suri.splits";
constexpr std::string_view kByteSplits = "tokenizer.suri.byte_splits";
constexpr std::string_view kIgnoreMerges = "tokenizer.suri.ignore_merges";
constexpr std::string_view kNormalForm = "tokenizer.suri.normal_form";
constexpr std::string_view kSpacePrefix = "tokenizer.suri.space_prefix";
constexpr std::string_view kWhitespace = "tokenizer.suri.whitespace";
constexpr std::string_view kSplitIdeographs = "tokenizer.suri.split_ideographs";
constexpr std::string_view kStripLeft = "tokenizer.suri.strip_left_token_ids";
constexpr std::string_view kStripRight = "tokenizer.suri.strip_right_token_ids";
constexpr std::string_view kOpening = "tokenizer.suri.opening_token_ids";
constexpr std::string_view kEndTokens = "tokenizer.suri.end_token_ids";
constexpr std::string_view kPairSeparator = "tokenizer.suri.pair_separator_token_ids";
constexpr std::string_view kPairHasTypes = "tokenizer.suri.pair_has_types";
constexpr std::string_view kNormalized = "tokenizer.suri.normalized_token_ids";
constexpr std::string_view kSingleWord = "tokenizer.suri.single_word_token_ids";
constexpr std::string_view kSplitSpaces = "tokenizer.suri.split_spaces";
constexpr std::string_view kUnknownForEach = "tokenizer.suri.unknown_for_each";
constexpr std::string_view kMaxWordCharacters = "tokenizer.suri.max_word_characters";

/// A key that starts with one of these says how to read text, so an unknown one is refused.
constexpr std::string_view kClosedFamilies[] = {"tokenizer.suri.", "tokenizer.ggml.normalizer."};
constexpr std::string_view kOfClosedFamilies[] = {
    kLowercase,  kStripAccents, kSplits,         kByteSplits,        kIgnoreMerges,
    kNormalForm, kSpacePrefix,  kWhitespace,     kSplitIdeographs,   kStripLeft,
    kStripRight, kEndTokens,    kPairSeparator,  kPairHasTypes,      kNormalized,
    kSingleWord, kSplitSpaces,  kUnknownForEach, kMaxWordCharacters, kNfc,
    kOpening};

}  // namespace key
}  // namespace suri::tokenizer
