// Reads tokenizer.json: the model, and the pipeline of steps around it.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "convert/tokenizer_source.h"
#include "text/tokenizer/pre_tokenizers.h"

namespace suri::tokenizer {
namespace {

using nlohmann::json;
using Steps = std::vector<const json*>;

/// The score of a piece that no merge makes: below that of every merge.
constexpr float kUnmergedScore = -1e9F;

const std::string& text_of(const json& value) { return value.get_ref<const std::string&>(); }
std::string_view type_of(const json& step) { return text_of(step.at("type")); }
bool is_set(const json& step, std::string_view name) { return member(step, name) == true; }
bool is_unset(const json& step, std::string_view name) { return member(step, name) == false; }

[[noreturn]] void refuse(const json& step) {
  fail("this step is not supported here: {}", step.dump(-1, ' ', true).substr(0, 300));
}

/// Opens every Sequence, whose steps are in the member `list`.
void flatten(const json& step, const char* list, Steps& steps) {
  if (step.is_null()) return;
  if (type_of(step) != "Sequence") return steps.push_back(&step);
  for (const json& inner : step.at(list)) flatten(inner, list, steps);
}

/// The normalizers, then the pre-tokenizers.
Steps text_steps(const json& file) {
  Steps steps;
  flatten(member(file, "normalizer"), "normalizers", steps);
  flatten(member(file, "pre_tokenizer"), "pretokenizers", steps);
  return steps;
}

std::vector<uint8_t> decode_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::vector<uint8_t> bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) fail("precompiled_charsmap is not base64");
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes.push_back(static_cast<uint8_t>(bits >> count));
  }
  return bytes;
}

/// A merge is "left right" or ["left", "right"].
std::string merge_text(const json& merge) {
  return merge.is_string() ? text_of(merge) : text_of(merge.at(0)) + ' ' + text_of(merge.at(1));
}

void set_merges(const json& model, Metadata& metadata) {
  std::vector<std::string> merges;
  for (const json& merge : model.at("merges")) merges.push_back(merge_text(merge));
  metadata.set_texts(key::kMerges, merges);
}

void read_vocabulary(const json& vocabulary, Source& source) {
  for (const auto& [text, id] : vocabulary.get_ref<const json::object_t&>()) {
    source.at(id.get<int64_t>()) = {.text = text, .type = TokenType::normal};
  }
}

void read_named_unknown(const json& model, Source& source) {
  const json& name = member(model, "unk_token");
  if (!name.is_string()) return;
  const json& id = member(model.at("vocab"), text_of(name));
  if (!id.is_null()) source.unknown = id.get<Token>();
}

bool lacks_a_byte(const json& vocabulary) {
  for (int byte = 0; byte < 256; ++byte) {
    std::string spelling;
    append_byte_spelling(std::string(1, static_cast<char>(byte)), spelling);
    if (!vocabulary.contains(spelling)) return true;
  }
  return false;
}

/// The pattern whose matches a step cuts out.
std::string split_pattern(const json& step) {
  const std::string_view type = type_of(step);
  if (type == "Digits") return is_set(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)";
  const json& behavior = member(step, "behavior");
  if (type == "Punctuation" && (behavior == "Isolated" || behavior == "Contiguous")) {
    return std::string(kPunctuationClass) + (behavior == "Contiguous" ? "+" : "");
  }
  if (type != "Split") refuse(step);
  const json& literal = member(step.at("pattern"), "String");
  std::string pattern = literal.is_string() ? "\\Q" + text_of(literal) + "\\E"
                                            : text_of(step.at("pattern").at("Regex"));
  if (behavior == "Isolated") return pattern;
  if (behavior == "Contiguous" && !is_set(step, "invert")) return "(?:" + pattern + ")+";
  // Conversions from tiktoken keep only the matches, of a pattern that leaves nothing unmatched.
  if (behavior == "Removed" && is_set(step, "invert") && pattern.ends_with(R"(|\s+)"))
    return pattern;
  refuse(step);
}

void read_byte_bpe(const json& model, const Steps& steps, Source& source, Metadata& metadata) {
  source.kind = Kind::byte_bpe;
  read_vocabulary(model.at("vocab"), source);
  set_merges(model, metadata);
  if (lacks_a_byte(model.at("vocab"))) read_named_unknown(model, source);
  if (source.unknown) {
    if (is_set(model, "fuse_unk")) fail("byte-level BPE with fuse_unk is not supported");
    metadata.set_flag(key::kUnknownForEach, true);
  }

  PreTokenizer pre{.ignore_merges = is_set(model, "ignore_merges")};
  std::string_view normal_form = "none";
  std::vector<std::string>* splits = &pre.splits;
  for (const json* step : steps) {
    const std::string_view type = type_of(*step);
    if (type == "NFC" || type == "NFKC") {
      pre.normal_form = type == "NFC" ? NormalForm::nfc : NormalForm::nfkc;
      normal_form = type;
    } else if (type == "ByteLevel" && splits == &pre.splits) {
      if (is_set(*step, "add_prefix_space")) {
        if (!pre.splits.empty()) refuse(*step);
        metadata.set_text(key::kSpacePrefix, "always");
      }
      if (!is_unset(*step, "use_regex")) pre.splits.emplace_back(kByteLevelPattern);
      splits = &pre.byte_splits;
    } else {
      splits->push_back(split_pattern(*step));
    }
  }

  const std::string_view name = closest_pre_tokenizer(pre);
  const PreTokenizer named = *find_pre_tokenizer(name);
  metadata.set_text(key::kPre, name);
  if (!same_patterns(pre.splits, named.splits) ||
      !same_patterns(pre.byte_splits, named.byte_splits)) {
    metadata.set_texts(key::kSplits, pre.splits);
    if (!pre.byte_splits.empty()) metadata.set_texts(key::kByteSplits, pre.byte_splits);
  }
  if (pre.ignore_merges != named.ignore_merges)
    metadata.set_flag(key::kIgnoreMerges, pre.ignore_merges);
  if (pre.normal_form != named.normal_form) metadata.set_text(key::kNormalForm, normal_form);
}

/// The steps that `tokenizers` uses to imitate SentencePiece's normaliser.
void read_space_steps(const Steps& steps, Metadata& metadata) {
  std::string_view prefix = "never";
  bool has_prepend = false;
  bool collapses = false;
  bool trims = false;
  bool splits = false;
  for (const json* pointer : steps) {
    const json& step = *pointer;
    const std::string_view type = type_of(step);
    const json& literal = member(member(step, "pattern"), "String");
    const json& regex = member(member(step, "pattern"), "Regex");
    const json& content = member(step, "content");
    if (type == "NFC" || type == "NFKC") {
      metadata.set_text(key::kNormalForm, type);
    } else if (type == "Precompiled") {
      const json& map = member(step, "precompiled_charsmap");
      if (map.is_null() || text_of(map).empty()) continue;
      metadata.set_bytes(key::kCharacterMap, decode_base64(text_of(map)));
    } else if (type == "Prepend" && member(step, "prepend") == "▁") {
      has_prepend = true;
    } else if (type == "Metaspace" && member(step, "replacement") == "▁") {
      const json& scheme = member(step, "prepend_scheme");
      prefix = scheme.is_string() ? std::string_view(text_of(scheme)) : "always";
      if (is_unset(step, "add_prefix_space")) prefix = "never";
      if (!is_unset(step, "split")) metadata.set_flag(key::kSplitSpaces, true);
    } else if (type == "Replace" && regex == " {2,}" && (content == " " || content == "▁")) {
      collapses = true;
    } else if (type == "Strip" && is_set(step, "strip_right")) {
      trims = true;
    } else if (type == "WhitespaceSplit") {
      splits = true;
    } else if (literal != " " || (type != "Split" && content != "▁")) {
      // What is left marks spaces, or, as in Gemma, splits at spaces when none remain.
      refuse(step);
    }
  }
  if (trims && !collapses && !splits) fail("Strip is supported only with collapsed spaces");
  metadata.set_flag(key::kAddSpacePrefix, has_prepend || prefix != "never");
  metadata.set_flag(key::kRemoveExtraSpaces, collapses || splits);
  if (!has_prepend && prefix != "never") metadata.set_text(key::kSpacePrefix, prefix);
  if (splits || (collapses && !trims))
    metadata.set_text(key::kWhitespace, splits ? "split" : "collapse");
}

void read_sentence_piece_bpe(const json& model, Source& source, Metadata& metadata) {
  if (is_set(model, "ignore_merges")) fail("ignore_merges is supported only in byte-level BPE");
  if (!is_set(model, "fuse_unk")) metadata.set_flag(key::kUnknownForEach, true);
  source.kind = Kind::sentence_piece;
  const json& vocabulary = model.at("vocab");
  read_vocabulary(vocabulary, source);
  read_named_unknown(model, source);
  if (source.keeps_merges) return set_merges(model, metadata);
  // Scores stand in for the merges: the earlier a piece is made, the higher its score.
  for (SourceToken& token : source.tokens) token.score = kUnmergedScore;
  float score = 0;
  for (const json& merge : model.at("merges")) {
    std::string text = merge_text(merge);
    if (const size_t space = text.find(' '); space != std::string::npos) text.erase(space, 1);
    float& best = source.at(vocabulary.at(text).get<int64_t>()).score;
    best = std::max(best, --score);
  }
}

void read_unigram(const json& model, Source& source) {
  source.kind = Kind::unigram;
  int64_t id = 0;
  for (const json& entry : model.at("vocab")) {
    source.at(id++) = {text_of(entry.at(0)), TokenType::normal, entry.at(1).get<float>()};
  }
  if (const json& unknown = member(model, "unk_id"); !unknown.is_null()) {
    source.unknown = unknown.get<Token>();
  }
}

void read_word_piece(const json& model, const Steps& steps, Source& source, Metadata& metadata) {
  source.kind = Kind::word_piece;
  read_vocabulary(model.at("vocab"), source);
  read_named_unknown(model, source);
  if (steps.size() != 2 || type_of(*steps[0]) != "BertNormalizer" ||
      type_of(*steps[1]) != "BertPreTokenizer" || model.at("continuing_subword_prefix") != "##") {
    fail("WordPiece is supported only with BertNormalizer, BertPreTokenizer and the prefix ##");
  }
  const json& normalizer = *steps[0];
  if (is_unset(normalizer, "clean_text")) refuse(normalizer);
  const bool lowercase = is_set(normalizer, "lowercase");
  metadata.set_flag(key::kLowercase, lowercase);
  metadata.set_flag(key::kStripAccents, is_set(normalizer, "strip_accents") ||
                                            (lowercase && !is_unset(normalizer, "strip_accents")));
  if (is_unset(normalizer, "handle_chinese_chars")) metadata.set_flag(key::kSplitIdeographs, false);
  if (const json& most = member(model, "max_input_chars_per_word");
      !most.is_null() && most != 100) {
    metadata.set_uint32(key::kMaxWordCharacters,
                        std::min<uint64_t>(most.get<uint64_t>(), UINT32_MAX));
  }
}

/// The special tokens before, between and after the texts of a template.
std::vector<std::vector<Token>> template_gaps(const json& step, const char* name) {
  std::vector<std::vector<Token>> gaps(1);
  for (const json& item : member(step, name)) {
    const json& special = member(item, "SpecialToken");
    if (special.is_null()) {
      gaps.emplace_back();
      continue;
    }
    for (const json& id : step.at("special_tokens").at(text_of(special.at("id"))).at("ids")) {
      gaps.back().push_back(id.get<Token>());
    }
  }
  return gaps;
}

std::optional<SourceFrame> read_frame(const json& file) {
  Steps steps;
  flatten(member(file, "post_processor"), "processors", steps);
  for (const json* step : steps) {
    const std::string_view type = type_of(*step);
    if (type == "BertProcessing" || type == "RobertaProcessing") {
      const bool is_bert = type == "BertProcessing";
      const auto separator = step->at("sep").at(1).get<Token>();
      return SourceFrame{{step->at("cls").at(1).get<Token>()},
                         {separator},
                         std::vector<Token>(is_bert ? 1 : 2, separator),
                         is_bert};
    }
    if (type != "TemplateProcessing") continue;
    const auto single = template_gaps(*step, "single");
    if (single.size() != 2) refuse(*step);
    if (single[1].size() > 1) {
      fail("its post_processor puts several tokens at the end of a text, which is not supported");
    }
    SourceFrame frame{.opening = single[0], .closing = single[1]};
    if (const auto pair = template_gaps(*step, "pair"); pair.size() == 3) frame.separator = pair[1];
    for (const json& item : member(*step, "pair")) {
      frame.pair_has_types |= member(member(item, "Sequence"), "type_id") == 1;
    }
    return frame;
  }
  return {};
}

/// Turn markers that their models forgot to call special, which a user's text could then forge.
bool looks_special(std::string_view text) {
  return (text.starts_with("<|") && text.ends_with("|>")) ||
         (text.starts_with("<｜") && text.ends_with("｜>"));
}

}  // namespace

const json& member(const json& object, std::string_view name) {
  static const json null;
  const auto found = object.find(std::string(name));
  return found == object.end() ? null : *found;
}

SourceToken& Source::at(int64_t id) {
  if (id < 0 || id >= std::ssize(tokens)) {
    fail("it has a token {}, but the model has rows for {} tokens", id, tokens.size());
  }
  return tokens[id];
}

void add_token(int64_t id, const json& token, Source& source) {
  // Text-only Gemma 3 keeps its image token, which has no row.
  if (id >= std::ssize(source.tokens)) return;
  SourceToken& entry = source.at(id);
  const std::string& text = text_of(token.at("content"));
  const bool is_special = is_set(token, "special") || looks_special(text);
  // Gemma lists its runs of "▁", yet spaces reach them only through merges.
  const bool is_merged_space = source.kind == Kind::sentence_piece && entry.text == text &&
                               entry.type == TokenType::normal && text.starts_with(kSpaceMark);
  if (is_merged_space && !is_special) return;
  const bool was_special = entry.type == TokenType::control || entry.type == TokenType::unknown;
  // Where a single word does not match, the model may still reach it as a piece of its own.
  const bool stays_a_piece = is_set(token, "single_word") && !is_special &&
                             entry.type == TokenType::normal && entry.text == text;
  if (!was_special && !stays_a_piece)
    entry.type = is_special ? TokenType::control : TokenType::user_defined;
  entry.text = text;
  entry.strips_left = is_set(token, "lstrip");
  entry.strips_right = is_set(token, "rstrip");
  entry.is_normalized = is_set(token, "normalized");
  entry.is_single_word = is_set(token, "single_word");
}

void read_tokenizer_json(const json& file, Source& source, Metadata& metadata) {
  const json& model = file.at("model");
  const Steps steps = text_steps(file);
  // Older files do not name their model's type.
  if (model.at("vocab").is_array()) {
    read_unigram(model, source);
    read_space_steps(steps, metadata);
  } else if (!model.contains("merges")) {
    read_word_piece(model, steps, source, metadata);
  } else {
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      const json& value = member(model, affix);
      if (!value.is_null() && !text_of(value).empty()) fail("BPE with {} is not supported", affix);
    }
    if (const json& dropout = member(model, "dropout"); !dropout.is_null() && dropout != 0) {
      fail("BPE with dropout is not supported");
    }
    const auto is_byte_level = [](const json* step) { return type_of(*step) == "ByteLevel"; };
    if (std::any_of(steps.begin(), steps.end(), is_byte_level)) {
      read_byte_bpe(model, steps, source, metadata);
    } else {
      read_sentence_piece_bpe(model, source, metadata);
      read_space_steps(steps, metadata);
    }
  }
  const auto is_byte = [](const SourceToken& token) { return fallback_byte(token.text); };
  const bool may_fall_back = source.kind == Kind::sentence_piece || source.kind == Kind::unigram;
  if (may_fall_back && is_unset(model, "byte_fallback") &&
      std::any_of(source.tokens.begin(), source.tokens.end(), is_byte)) {
    fail("a vocabulary with byte tokens but with byte_fallback off is not supported");
  }
  for (const json& token : member(file, "added_tokens")) {
    add_token(token.at("id").get<int64_t>(), token, source);
  }
  source.frame = read_frame(file);
}

}  // namespace suri::tokenizer
