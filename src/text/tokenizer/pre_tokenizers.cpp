#include "text/tokenizer/pre_tokenizers.h"

#include <algorithm>
#include <array>

#include "text/tokenizer/keys.h"
#include "text/tokenizer/pattern.h"

namespace suri::tokenizer {
namespace {

// Each pattern is written as in its models' tokenizer.json, so that a conversion recognises it.
constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kBailing = R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N})"
                                      R"(| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+)";
constexpr std::string_view kSeedCoder =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1})"
    R"(| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kBloom = R"( ?[^(\s|[.,!?…。，、।۔،])]+)";
constexpr std::string_view kDeepSeekV3 =
    R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeekV3Cjk =
    R"([\x{4E00}-\x{9FA5}\x{3040}-\x{309F}\x{30A0}-\x{30FF}]+)";
constexpr std::string_view kDeepSeekCjk =
    R"([\x{4E00}-\x{9FA5}\x{800}-\x{4E00}\x{AC00}-\x{D7FF}]+)";
constexpr std::string_view kDeepSeekPunctuation =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";
constexpr std::string_view kDeepSeekCasedLetters =
    R"(\s?[A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293})"
    R"(\x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A})"
    R"(\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556}\x{10A0})"
    R"(-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF}\x{1D00}-)"
    R"(\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D}\x{1F20}-)"
    R"(\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D}\x{1F5F}-\x{1F7D})"
    R"(\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4}\x{1FC6}-\x{1FCC}\x{1FD0}-)"
    R"(\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4}\x{1FF6}-\x{1FFC}\x{2102})"
    R"(\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124}\x{2126}\x{2128}\x{212A}-)"
    R"(\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F}\x{2145}-\x{2149}\x{214E}\x{2183})"
    R"(\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4}\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-)"
    R"(\x{A66D}\x{A680}-\x{A69B}\x{A722}-\x{A76F}\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-)"
    R"(\x{ABBF}\x{FB00}-\x{FB06}\x{FB13}-\x{FB17}\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-)"
    R"(\x{1044F}\x{104B0}-\x{104D3}\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2})"
    R"(\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}]+)";
constexpr std::string_view kDigit = R"(\p{N})";
constexpr std::string_view kThreeDigits = R"(\p{N}{1,3})";
constexpr std::string_view kMiniCpm5 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+)"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kUfakzeka =
    R"([^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kJais2 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s{512}(?!\S)|\s{256}(?!\S)|\s{128}(?!\S))"
    R"(|\s{64}(?!\S)|\s{32}(?!\S)|\s{16}(?!\S)|\s{8}(?!\S)|\s{4}(?!\S)|\s{1,2}(?!\S)|\s{1})";
constexpr std::string_view kExaoneMoe =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+)";
constexpr std::string_view kK2Horizon =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}\x{200C}\x{200D}]+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kSpark =
    R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+)";
constexpr std::string_view kFlint =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kYoutu =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kYoutuScripts =
    R"([\x{AC00}-\x{D7A3}\x{3131}-\x{318E}]+)"
    R"(|[！…“”‘’—：；，\x{3001}-\x{303F}\x{FE30}-\x{FE4F}]+)"
    R"(|[\x{3105}-\x{312F}]+|[\x{4E00}-\x{9FA5}\x{3040}-\x{309F}\x{30A0}-\x{30FF}]+)";
constexpr std::string_view kAfmoeScripts =
    R"([\x{4E00}-\x{9FFF}\x{3400}-\x{4DBF}\x{F900}-\x{FAFF}\x{3040}-\x{30FF}\x{FF65}-\x{FF9F})"
    R"(\x{2F00}-\x{2FDF}\x{E40}-\x{EFF}\x{1780}-\x{17FF}\x{1000}-\x{109F}\x{AA60}-\x{AA7F})"
    R"(\x{A9E0}-\x{A9FF}\x{AC00}-\x{D7AF}\x{1100}-\x{11FF}]+)";

// These are not as their models have them. PCRE2 cannot subtract one class from another, so Kimi's
// letters are given by what they are not.
constexpr std::string_view kKimi =
    R"(\p{Han}+|[^\r\n\p{L}\p{N}]?[^\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{Han}]*)"
    R"([^\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{Han}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[^\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{Han}]+)"
    R"([^\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}\p{Han}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// The rest cut a number into threes from its end. Looking for that end from every group would take
// quadratic time, so only the first group does, and \G lets the others follow it.
constexpr std::string_view kThousands = R"(\G(?<=\d)\d{3}|\d{1,3}(?=(?:\d{3})*+(?!\d)))";
constexpr std::string_view kThousandsThatEndAWord =
    R"(\G(?<=\d)\d{3}|\d{1,3}(?=(?:\d{3})*+(?![\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}¹²³¼½¾])))"
    R"(|\d+(*SKIP)(*F))";
constexpr std::string_view kTekkenThousands =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\G(?<=\p{N})\p{N}{3}|\p{N}{1,3}(?=(?:\p{N}{3})*+(?!\p{N})))"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

struct Family {
  /// Separated by spaces. A conversion writes the first.
  std::string_view names;
  std::array<std::string_view, 6> splits;
  std::array<std::string_view, 2> byte_splits;
  bool nfc = false;
  bool ignore_merges = false;
  bool adds_bos = false;
};

constexpr Family kFamilies[] = {
    {.names = "gpt-2 phi-2 roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de "
              "jina-v2-code gigachat a.x-4.0 mellum jais trillion granite-docling exaone4",
     .splits = {kByteLevelPattern}},
    {.names = "olmo mpt modern-bert", .splits = {kByteLevelPattern}, .nfc = true},
    {.names = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano",
     .splits = {kLlama3},
     .ignore_merges = true,
     .adds_bos = true},
    {.names = "dbrx smaug-bpe chatglm-bpe", .splits = {kLlama3}},
    {.names = "glm4 glm5", .splits = {kLlama3}, .ignore_merges = true},
    {.names = "qwen2 deepseek-r1-qwen f2llmv2", .splits = {kQwen2}, .nfc = true},
    {.names = "stablelm2 megrez kormo hunyuan solar-open grok-2 domyn-edge", .splits = {kQwen2}},
    {.names = "qwen35", .splits = {kQwen35}, .nfc = true},
    {.names = "smollm starcoder refact codeshell exaone minerva-7b mellum2",
     .splits = {kDigit, kByteLevelPattern}},
    {.names = "command-r", .splits = {kDigit, kByteLevelPattern}, .nfc = true},
    {.names = "tekken pixtral", .splits = {kTekken}, .ignore_merges = true, .adds_bos = true},
    {.names = "gpt-4o llama4 inkling2 granite-embed-multi-97m",
     .splits = {kGpt4o},
     .ignore_merges = true},
    {.names = "minimax-m2 kanana2 talkie", .splits = {kGpt4o}},
    {.names = "falcon",
     .splits = {R"([\p{P}$+<=>^`|~]+)", kByteLevelPattern},
     .byte_splits = {R"(\p{N}+)", "[0-9][0-9][0-9]"}},
    {.names = "deepseek-llm",
     .splits = {R"([\r\n])", kDeepSeekCasedLetters, kDeepSeekPunctuation, R"(\s+$)", kDeepSeekCjk,
                R"(\p{N}+)"}},
    {.names = "deepseek-coder",
     .splits = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekCjk, kDigit}},
    {.names = "deepseek-v3 hunyuan-dense joyai-llm hy_v4",
     .splits = {kThreeDigits, kDeepSeekV3Cjk, kDeepSeekV3}},
    {.names = "bloom poro-chat gpt3-finnish", .splits = {kBloom}},
    {.names = "viking", .splits = {kBloom, kDigit}},
    {.names = "bailingmoe bailingmoe2 llada-moe", .splits = {kBailing}},
    {.names = "seed-coder", .splits = {kSeedCoder}},
    {.names = "minicpm5", .splits = {kThreeDigits, kMiniCpm5}, .ignore_merges = true},
    {.names = "spark2_5", .splits = {kThreeDigits, kDeepSeekV3Cjk, kSpark, kDigit}},
    {.names = "flint", .splits = {kThreeDigits, kDeepSeekV3Cjk, kFlint}},
    {.names = "youtu", .splits = {kYoutuScripts, kYoutu}, .ignore_merges = true},
    {.names = "laguna", .splits = {R"([^\n]+|\n+)", kQwen2}},
    {.names = "ufakzeka", .splits = {kUfakzeka}},
    {.names = "jais-2", .splits = {kJais2}},
    {.names = "exaone-moe", .splits = {kExaoneMoe}},
    {.names = "k2-horizon", .splits = {kK2Horizon}},
    {.names = "kimi-k2", .splits = {kKimi}},
    {.names = "zonos3", .splits = {R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S))"}},
    {.names = "tekken-num3", .splits = {kTekkenThousands}, .ignore_merges = true, .adds_bos = true},
    {.names = "tiny_aya cohere2moe", .splits = {kThousandsThatEndAWord, kGpt4o}},
    {.names = "superbpe", .splits = {R"(\p{N}+)", kThousands}},
    {.names = "afmoe", .splits = {kThousands, kAfmoeScripts, kDeepSeekV3}},
    {.names = "chameleon",
     .splits = {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", R"([\t\n]|    |  )", kDigit,
                kPunctuationClass, kByteLevelPattern},
     .adds_bos = true},
    // No model's own, but what llama.cpp does for this name.
    {.names = "default",
     .splits = {R"([\p{P}$+<=>^~|]+)", kByteLevelPattern, R"(\p{N}+)", "[0-9][0-9][0-9]"}},
};

constexpr std::pair<std::string_view, CharacterBpe> kCharacterBpes[] = {
    {"gemma4", {.needs_bos = true}},
    {"granite-embed-multi-311m", {}},
    {"sarvam-moe", {}},
    {"domyn-small", {}},
    {"mmbert", {.has_spaced_words = true}},
};

/// Ollama's own engine knew each architecture's pre-tokenizer, so its files often say "default".
constexpr std::pair<std::string_view, std::string_view> kPreTokenizerOfArchitecture[] = {
    {"gpt-oss", "gpt-4o"},         {"gemma4", "gemma4"},
    {"qwen35", "qwen35"},          {"qwen35moe", "qwen35"},
    {"qwen3next", "qwen2"},        {"mistral3", "tekken"},
    {"glm4moelite", "glm4"},       {"lfm2", "lfm2"},
    {"lfm2moe", "lfm2"},           {"nemotron_h", "pixtral"},
    {"nemotron_h_moe", "pixtral"},
};

PreTokenizer expand(const Family& family) {
  PreTokenizer result{.normal_form = family.nfc ? NormalForm::nfc : NormalForm::none,
                      .ignore_merges = family.ignore_merges,
                      .adds_bos = family.adds_bos};
  for (const std::string_view pattern : family.splits) {
    if (!pattern.empty()) result.splits.emplace_back(pattern);
  }
  for (const std::string_view pattern : family.byte_splits) {
    if (!pattern.empty()) result.byte_splits.emplace_back(pattern);
  }
  return result;
}

bool same_pattern(std::string_view a, std::string_view b) {
  return translate_pattern(a) == translate_pattern(b);
}

/// Shared patterns count most, then unshared ones against, then the options.
int likeness(const PreTokenizer& known, const PreTokenizer& wanted) {
  int score = (known.ignore_merges == wanted.ignore_merges ? 2 : 0) +
              (known.normal_form == wanted.normal_form ? 1 : 0);
  for (const std::string& pattern : known.splits) {
    const bool is_shared =
        std::any_of(wanted.splits.begin(), wanted.splits.end(),
                    [&](const std::string& other) { return same_pattern(pattern, other); });
    score += is_shared ? 8 : -8;
  }
  return score;
}

}  // namespace

std::string_view pre_tokenizer_name(const Metadata& metadata) {
  const std::string_view architecture = metadata.text("general.architecture").value_or("");
  const std::string_view name = metadata.text(key::kPre).value_or("");
  // Only Ollama spells these architectures so, and it ignores the names in their files.
  if (architecture == "gptoss") return "gpt-4o";
  if (architecture == "glmocr") return "chatglm-bpe";
  if (!name.empty() && name != "default") return name;
  for (const auto& [known, own] : kPreTokenizerOfArchitecture) {
    if (known == architecture) return own;
  }
  return name;
}

std::optional<CharacterBpe> find_character_bpe(const Metadata& metadata) {
  const std::string_view model = metadata.text(key::kModel).value_or("");
  const std::string_view name = model == "gemma4" ? model : pre_tokenizer_name(metadata);
  // Ollama calls Gemma 4's tokenizer "llama", but its scores mean nothing.
  const bool is_ollamas = model == "llama" && name == "gemma4" && metadata.contains(key::kMerges);
  if (model != "gemma4" && model != "gpt2" && !is_ollamas) return {};
  for (const auto& [known, bpe] : kCharacterBpes) {
    if (known == name) return bpe;
  }
  return {};
}

std::optional<PreTokenizer> find_pre_tokenizer(std::string_view name) {
  for (const Family& family : kFamilies) {
    for (size_t at = 0; at < family.names.size();) {
      const size_t end = std::min(family.names.find(' ', at), family.names.size());
      if (family.names.substr(at, end - at) == name) return expand(family);
      at = end + 1;
    }
  }
  return {};
}

std::string_view closest_pre_tokenizer(const PreTokenizer& wanted) {
  const Family* best = std::max_element(
      std::begin(kFamilies), std::end(kFamilies),
      [&](auto& a, auto& b) { return likeness(expand(a), wanted) < likeness(expand(b), wanted); });
  return best->names.substr(0, best->names.find(' '));
}

bool same_patterns(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), same_pattern);
}

}  // namespace suri::tokenizer
