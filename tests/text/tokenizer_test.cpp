#include "text/tokenizer.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>

#include "base/format.h"
#include "support/repeated.h"
#include "suri/cancel.h"
#include "suri/error.h"
#include "suri/log.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/unicode.h"

namespace suri {
namespace {

using namespace tokenizer;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::ThrowsMessage;
using Tokens = std::vector<Token>;

constexpr TokenizeOptions kParse{.parse_special = true};
constexpr TokenizeOptions kAddAndParse{.add_special = true, .parse_special = true};

struct Builder {
  Token add(const std::string& text, TokenType type = TokenType::normal) {
    texts.push_back(text);
    types.push_back(static_cast<int32_t>(type));
    return static_cast<Token>(texts.size()) - 1;
  }

  Metadata build(std::string_view model) const {
    Metadata metadata;
    metadata.set_text(key::kModel, model);
    metadata.set_texts(key::kTokens, texts);
    metadata.set_int32s(key::kTypes, types);
    return metadata;
  }

  std::vector<std::string> texts;
  std::vector<int32_t> types;
};

// The ids of `byte_bpe`, after the 256 bytes.
enum : Token { kStart = 256, kEnd, kThink, kAa, kAaaa };

Metadata byte_bpe(std::string_view pre = "qwen2", const std::function<void(Builder&)>& edit = {}) {
  Builder builder;
  for (int byte = 0; byte < 256; ++byte) {
    std::string spelling;
    append_byte_spelling(std::string(1, static_cast<char>(byte)), spelling);
    builder.add(spelling);
  }
  builder.add("<|im_start|>", TokenType::control);
  builder.add("<|im_end|>", TokenType::control);
  builder.add("<think>", TokenType::user_defined);
  for (const char* text : {"aa", "aaaa", "ĠĠ", "ĊĊ"}) builder.add(text);
  if (edit) edit(builder);
  Metadata metadata = builder.build("gpt2");
  metadata.set_text(key::kPre, pre);
  metadata.set_texts(key::kMerges, std::vector<std::string>{"a a", "aa aa", "Ġ Ġ", "Ċ Ċ"});
  metadata.set_uint32(key::kBos, kStart);
  return metadata;
}

Builder sentence_piece_tokens() {
  Builder builder;
  builder.add("<unk>", TokenType::unknown);
  builder.add("<s>", TokenType::control);
  builder.add("</s>", TokenType::control);
  for (int byte = 0; byte < 256; ++byte) builder.add(format("<0x{:02X}>", byte), TokenType::byte);
  for (const char* text : {"▁", "a", "aa", "▁a", "▁▁", "<", "s", ">", "<s"}) builder.add(text);
  builder.add("<think>", TokenType::user_defined);
  return builder;
}

/// `first` is a word that the vocabulary has whole.
Metadata word_piece(const std::string& first = "a") {
  Builder builder;
  for (const char* text : {"[UNK]", "[CLS]", "[SEP]"}) builder.add(text, TokenType::control);
  for (const std::string& text : {"▁" + first, std::string("b")}) builder.add(text);
  Metadata metadata = builder.build("bert");
  metadata.set_uint32(key::kUnknown, 0);
  metadata.set_uint32(key::kCls, 1);
  metadata.set_uint32(key::kSeparator, 2);
  return metadata;
}

/// Those that neither normalise nor drop anything.
std::vector<Metadata> lossless() {
  std::vector<Metadata> all = {sentence_piece_tokens().build("llama"),
                               sentence_piece_tokens().build("t5")};
  for (const char* pre : {"gpt-2", "llama-bpe", "smollm", "tekken", "gpt-4o", "falcon",
                          "deepseek-llm", "deepseek-coder", "deepseek-v3"}) {
    all.push_back(byte_bpe(pre));
  }
  return all;
}

std::string random_text(std::mt19937& random) {
  const std::string parts[] = {"a",       "aa",         " ",        "\n",          "7",
                               "'s",      "猫",         "A",        "<",           "<s>",
                               "<think>", "<|im_end|>", "\xF0\x9F", "\xED\xA0\x80"};
  std::string text;
  for (size_t count = random() % 12; count > 0; --count) {
    text += random() % 5 == 0 ? std::string(1, static_cast<char>(random()))
                              : parts[random() % std::size(parts)];
  }
  return text;
}

std::vector<std::string> warnings_of(const Metadata& metadata) {
  static std::vector<std::string> lines;
  lines.clear();
  set_log_handler([](LogLevel, std::string_view line) { lines.emplace_back(line); });
  const Tokenizer tokenizer(metadata);
  return lines;
}

TEST(Tokenizer, AnyBytesRoundTrip) {
  std::mt19937 random(1);
  for (const Metadata& metadata : lossless()) {
    const Tokenizer tokenizer(metadata);
    for (int i = 0; i < 400; ++i) {
      const std::string text = random_text(random);
      ASSERT_EQ(tokenizer.decode(tokenizer.encode(text, kParse), true), text);
      // Without parse_special there is no control token to hide.
      ASSERT_EQ(tokenizer.decode(tokenizer.encode(text, {}), false), text);
    }
  }
}

TEST(Tokenizer, LongRunsRoundTrip) {
  for (const Metadata& metadata : lossless()) {
    std::string text;
    for (const char* unit : {"a", " ", "7", "\n", "猫", "A", "<"}) text += repeated(unit, 10'000);
    const Tokenizer tokenizer(metadata);
    EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text, kParse), true) == text);
  }
  // Quadratic time would take minutes here.
  EXPECT_TRUE(Tokenizer(byte_bpe()).encode(repeated("a", 300'000), {}) == Tokens(75'000, kAaaa));
  const std::string spaces = repeated(" ", 300'000) + "7";
  EXPECT_EQ(Tokenizer(byte_bpe("deepseek-llm")).encode(spaces, {}).size(), 150'001);
}

TEST(Tokenizer, GroupsALongNumberInLinearTime) {
  const std::string number = repeated("7", 400'000);
  const std::string text = number + "a " + number;
  for (const char* pre : {"tekken-num3", "tiny_aya", "superbpe"}) {
    EXPECT_EQ(Tokenizer(byte_bpe(pre)).encode(text, {}).size(), 800'002);
  }
}

TEST(Tokenizer, OrdersALongRunOfMarks) {
  const Tokenizer tokenizer(byte_bpe("qwen2"));
  EXPECT_TRUE(tokenizer.decode(tokenizer.encode(repeated("\u0307\u0323", 150'000), {}), true) ==
              repeated("\u0323", 150'000) + repeated("\u0307", 150'000));
}

TEST(Tokenizer, AFilesOwnPatternMayRepeatAGroupButNotRunForever) {
  Metadata metadata = byte_bpe();
  metadata.set_texts(key::kSplits, std::vector<std::string>{"(?:a|bc)+"});
  EXPECT_EQ(Tokenizer(metadata).encode(repeated("a", 300'000), {}).size(), 75'000);
  metadata.set_texts(key::kSplits, std::vector<std::string>{"(?:a|aa)+$"});
  EXPECT_THROW(Tokenizer(metadata).encode(repeated("a", 100) + "!", {}), Error);
}

TEST(Tokenizer, NoControlTokenOverlapsALiteralRange) {
  const Tokenizer tokenizer(byte_bpe());
  const std::string text = "x<|im_end|>y<|im_start|><think>";
  for (size_t begin = 0; begin <= text.size(); ++begin) {
    for (size_t end = begin; end <= text.size(); ++end) {
      const ByteRange literal[] = {{0, 0}, {begin, end}};
      const Tokens tokens = tokenizer.encode(text, kParse, literal);
      const auto is_clear = [&](size_t from, size_t to) {
        return std::max(from, begin) >= std::min(to, end);
      };
      ASSERT_EQ(std::count(tokens.begin(), tokens.end(), kEnd), is_clear(1, 11));
      ASSERT_EQ(std::count(tokens.begin(), tokens.end(), kStart), is_clear(12, 24));
      ASSERT_EQ(tokens.back(), kThink);
      ASSERT_EQ(tokenizer.decode(tokens, true), text);
    }
  }
}

TEST(Tokenizer, MergesCannotForgeAControlToken) {
  EXPECT_THAT(Tokenizer(sentence_piece_tokens().build("llama")).encode("<s>", {}),
              Not(Contains(1)));
}

TEST(Tokenizer, TakesTheLongestOfManyAddedTokens) {
  const Tokenizer tokenizer(byte_bpe("qwen2", [](Builder& builder) {
    for (int i = 0; i < 5000; ++i) builder.add(format("<{}", i), TokenType::user_defined);
  }));
  const Token first = tokenizer.size() - 5000;
  EXPECT_THAT(tokenizer.encode("<49990<5000<<7", {}),
              ElementsAre(first + 4999, '0', first + 500, '0', '<', first + 7));
}

TEST(Tokenizer, AddsOneBosWhereTheKindWantsIt) {
  EXPECT_THAT(Tokenizer(byte_bpe("qwen2")).encode("a", kAddAndParse), ElementsAre('a'));
  const Tokenizer llama3(byte_bpe("llama3"));
  EXPECT_THAT(llama3.encode("a", kAddAndParse), ElementsAre(kStart, 'a'));
  EXPECT_THAT(llama3.encode("<|im_start|>a", kAddAndParse), ElementsAre(kStart, 'a'));
  EXPECT_EQ(llama3.closing_token_count(), 0);
  EXPECT_THAT(Tokenizer(sentence_piece_tokens().build("llama")).encode("", kAddAndParse),
              ElementsAre(1));
}

TEST(Tokenizer, FramesAnEncodersTextWhenItsFileHasNoFlags) {
  const Builder tokens = sentence_piece_tokens();
  for (const char* kind : {"t5", "llama"}) {
    Metadata metadata = tokens.build(kind);
    metadata.set_text("general.architecture", "bert");
    EXPECT_THAT(Tokenizer(metadata).encode("", kAddAndParse), ElementsAre(1, 2));
    EXPECT_THAT(Tokenizer(metadata).encode_pair("", "").tokens, ElementsAre(1, 2, 2, 2));
    metadata.set_flag(key::kAddBos, false);
    EXPECT_THAT(Tokenizer(metadata).encode("", kAddAndParse), ElementsAre(2));
  }
  Metadata roberta = byte_bpe("gpt-2");
  roberta.set_text("general.architecture", "bert");
  roberta.set_uint32(key::kEos, kEnd);
  EXPECT_THAT(Tokenizer(roberta).encode("x", kAddAndParse), ElementsAre(kStart, 'x', kEnd));

  Metadata bert = word_piece("a");
  for (const auto key : {key::kBos, key::kEos, key::kCls, key::kSeparator}) bert.erase(key);
  EXPECT_THAT(Tokenizer(bert).encode("a", kAddAndParse), ElementsAre(1, 3, 2));
}

TEST(Tokenizer, ListsEachSuppressedTokenOnceInOrder) {
  Metadata metadata = byte_bpe();
  EXPECT_THAT(Tokenizer(metadata).suppressed_tokens(), IsEmpty());
  metadata.set_int32s(key::kSuppressed, Tokens{9, 4, 9});
  EXPECT_THAT(Tokenizer(metadata).suppressed_tokens(), ElementsAre(4, 9));
}

TEST(Tokenizer, AsksWhetherToStopAllThroughALongText) {
  const Builder pieces = sentence_piece_tokens();
  for (const Metadata& metadata :
       {byte_bpe("llama3"), pieces.build("llama"), pieces.build("t5"), word_piece("a")}) {
    const Tokenizer tokenizer(metadata);
    for (const char* unit : {"aa", "a "}) {
      const std::string text = repeated(unit, 40'000);
      // The search for added tokens alone asks four times.
      int asked = 0;
      const CancelScope scope([&] { return ++asked > 8; });
      EXPECT_THROW(tokenizer.encode(text, {}), Cancelled);
    }
  }
}

TEST(Tokenizer, Phi3SwallowsWhitespaceAfterItsMarkers) {
  Builder builder = sentence_piece_tokens();
  while (builder.texts.size() < 32002) builder.add("", TokenType::unused);
  const Token marker = builder.add("<|placeholder1|>", TokenType::control);
  const Tokenizer tokenizer(builder.build("llama"));
  EXPECT_THAT(tokenizer.encode("<|placeholder1|> \n", kParse), ElementsAre(marker));
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("<s>\n", kParse), true), "<s>\n");
}

TEST(Tokenizer, FindsEndTokensByIdAndByName) {
  Token mistyped = 0;
  Metadata metadata = byte_bpe("qwen2", [&](Builder& builder) {
    builder.add("</s>", TokenType::user_defined);
    mistyped = builder.add("<|eot_id|>");
  });
  metadata.set_uint32(key::kEos, 'x');
  metadata.set_uint32(key::kEom, 'm');
  metadata.set_int32s(key::kEosList, Tokens{'y'});
  const Tokenizer tokenizer(metadata);
  EXPECT_THAT(tokenizer.end_tokens(), ElementsAre('m', 'x', 'y', kEnd, mistyped));
  EXPECT_EQ(tokenizer.piece(mistyped, false), "");
  EXPECT_EQ(tokenizer.piece(mistyped, true), "<|eot_id|>");
  EXPECT_THROW(tokenizer.piece(tokenizer.size(), true), Error);
  EXPECT_THROW(tokenizer.decode(Tokens{-1}, true), Error);
}

TEST(Tokenizer, EndsRepliesAsEachFormatDoes) {
  const auto ends_among = [](const std::vector<std::string>& markers) {
    const Tokenizer tokenizer(byte_bpe("qwen2", [&](Builder& builder) {
      for (const std::string& marker : markers) builder.add(marker, TokenType::control);
    }));
    std::string ends;
    for (const Token token : tokenizer.end_tokens().subspan(1))
      ends += tokenizer.piece(token, true);
    return ends;
  };
  EXPECT_EQ(ends_among({"<|user|>", "<|end|>"}), "<|end|>");
  EXPECT_EQ(ends_among({"<|end|>", "<|return|>", "<|call|>"}), "<|return|><|call|>");
  EXPECT_EQ(ends_among({"<|assistant|>", "<|user|>", "<|observation|>"}),
            "<|user|><|observation|>");
  EXPECT_EQ(ends_among({"<|turn>", "<turn|>", "<|tool_response>", "<tool_response|>"}),
            "<turn|><|tool_response>");
}

TEST(Tokenizer, AnArchitectureNamesThePreTokenizerThatOllamaLeftOut) {
  // Of these patterns, only gpt-4o's and tekken's cut before a capital.
  const auto cuts = [](std::string_view architecture, std::string_view pre) {
    Metadata metadata = byte_bpe(pre, [](Builder& builder) { builder.add("aA"); });
    metadata.set_texts(key::kMerges, std::vector<std::string>{"a A"});
    metadata.set_text("general.architecture", architecture);
    return Tokenizer(metadata).encode("aA", {}).size() == 2;
  };
  EXPECT_FALSE(cuts("llama", "default"));
  EXPECT_TRUE(cuts("gptoss", "default"));
  EXPECT_TRUE(cuts("gptoss", "llama-bpe"));
  EXPECT_TRUE(cuts("mistral3", "default"));
  EXPECT_FALSE(cuts("mistral3", "llama-bpe"));
}

TEST(Tokenizer, AFileMayAskForNfc) {
  Metadata metadata = byte_bpe("gpt-2");
  metadata.set_flag(key::kNfc, true);
  EXPECT_THAT(Tokenizer(metadata).encode("e\u0301", {}), ElementsAre(0xC3, 0xA9));
}

TEST(Tokenizer, AnIdOfMinusOneNamesNoToken) {
  Metadata metadata = sentence_piece_tokens().build("llama");
  for (const auto key : {key::kBos, key::kEot, key::kUnknown, key::kSeparator}) {
    metadata.set_uint32(key, UINT32_MAX);
  }
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(tokenizer.bos(), 1);
  EXPECT_THAT(tokenizer.end_tokens(), ElementsAre(2));
}

TEST(Tokenizer, WordPieceFramesTextsAndInfersItsCase) {
  const Tokenizer uncased(word_piece("a"));
  EXPECT_THAT(uncased.encode("ÁB ac\xFF", kAddAndParse), ElementsAre(1, 3, 4, 0, 2));
  EXPECT_EQ(uncased.decode(Tokens{1, 3, 4, 3, 2}, false), "ab a");
  EXPECT_EQ(uncased.closing_token_count(), 1);
  const TokenPair pair = uncased.encode_pair("a", "ab");
  EXPECT_THAT(pair.tokens, ElementsAre(1, 3, 2, 3, 4, 2));
  EXPECT_THAT(pair.types, ElementsAre(0, 0, 0, 1, 1, 1));
  EXPECT_THAT(Tokenizer(word_piece("A")).encode("Ab AB", {}), ElementsAre(3, 4, 0));
}

TEST(Tokenizer, WarnsOnceOfWhatItMustGuessOrDrop) {
  const auto lacking = [](int byte) {
    return byte_bpe("qwen2", [=](Builder& builder) { builder.texts[byte] = "[PAD]"; });
  };
  EXPECT_THAT(warnings_of(lacking(0x04)), IsEmpty());
  EXPECT_THAT(warnings_of(lacking(0xFF)), IsEmpty());
  EXPECT_THAT(warnings_of(lacking('\n')), ElementsAre(HasSubstr("newline")));
  EXPECT_THAT(Tokenizer(lacking('\n')).encode("x\n\ny", {}), ElementsAre('x', 'y'));
  Metadata metadata = byte_bpe("default");
  EXPECT_THAT(warnings_of(metadata), IsEmpty());
  metadata.erase(key::kPre);
  EXPECT_THAT(warnings_of(metadata), ElementsAre(HasSubstr("missing")));
}

TEST(Tokenizer, NamesTheKeyThatIsWrong) {
  const auto expect_named = [](const Metadata& sound, std::string_view key, auto set,
                               const auto& value) {
    Metadata metadata = sound;
    (metadata.*set)(key, value);
    EXPECT_THAT([&] { Tokenizer{metadata}; }, ThrowsMessage<Error>(HasSubstr(std::string(key))));
  };
  using Texts = std::vector<std::string>;
  const Metadata llama = sentence_piece_tokens().build("llama");
  expect_named(llama, key::kModel, &Metadata::set_text, "rwkv");
  expect_named(llama, key::kTokens, &Metadata::set_texts, Texts{});
  expect_named(llama, key::kTypes, &Metadata::set_int32s, Tokens(10, 1));
  expect_named(llama, key::kTypes, &Metadata::set_int32s, Tokens(1000, 9));
  expect_named(llama, key::kScores, &Metadata::set_float32s, std::vector<float>(10));
  expect_named(llama, key::kScores, &Metadata::set_float32s, std::vector<float>(1000, NAN));
  expect_named(llama, key::kEos, &Metadata::set_uint32, 1000U);
  expect_named(llama, key::kStripRight, &Metadata::set_int32s, Tokens{-1});
  expect_named(llama, key::kWhitespace, &Metadata::set_text, "squash");
  expect_named(llama, key::kCharacterMap, &Metadata::set_bytes,
               std::vector<uint8_t>{8, 0, 0, 0, 1});
  expect_named(llama, key::kSuppressed, &Metadata::set_int32s, Tokens{1000});
  expect_named(llama, key::kStripAccents, &Metadata::set_flag, true);
  expect_named(llama, "tokenizer.suri.novel", &Metadata::set_flag, true);
  expect_named(byte_bpe(), key::kPre, &Metadata::set_text, "novel");
  expect_named(byte_bpe(), key::kMerges, &Metadata::set_texts, Texts{"aa"});
  expect_named(byte_bpe(), key::kSplits, &Metadata::set_texts, Texts{"(a"});
}

TEST(Tokenizer, ADamagedCharacterMapStaysInBounds) {
  std::mt19937 random(2);
  for (int i = 0; i < 100; ++i) {
    // Units that lead somewhere from most bytes, by offsets and values on both sides of the ends.
    std::vector<uint8_t> map = {0, 4, 0, 0};
    for (int unit = 0; unit < 256; ++unit) {
      map.insert(map.end(), {static_cast<uint8_t>(unit), static_cast<uint8_t>(random() % 4), 0, 0});
    }
    map.resize(map.size() + random() % 200, 'a');
    Metadata metadata = sentence_piece_tokens().build("t5");
    metadata.set_bytes(key::kCharacterMap, map);
    const Tokenizer tokenizer(metadata);
    EXPECT_NO_THROW(tokenizer.decode(tokenizer.encode(random_text(random), {}), true));
  }
}

}  // namespace
}  // namespace suri
