// Reads SentencePiece's tokenizer.model: the ModelProto message of sentencepiece_model.proto.

#include <bit>

#include "base/error.h"
#include "base/mapping.h"
#include "convert/tokenizer_source.h"

namespace suri::tokenizer {
namespace {

/// Steps through the fields of a protocol buffer message.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool next() {
    if (rest_.empty()) return false;
    const uint64_t tag = take_varint();
    number = tag >> 3;
    value = 0;
    bytes = {};
    const uint64_t wire_type = tag & 7;
    if (wire_type == 0) {
      value = take_varint();
    } else if (wire_type == 2) {
      bytes = take(take_varint());
    } else if (wire_type == 1 || wire_type == 5) {
      const std::string_view fixed = take(wire_type == 1 ? 8 : 4);
      for (size_t i = fixed.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(fixed[i]);
    } else {
      refuse();
    }
    return true;
  }

  uint64_t number = 0;
  uint64_t value = 0;
  std::string_view bytes;

 private:
  [[noreturn]] static void refuse() { fail("it is cut short, or is not a SentencePiece model"); }

  std::string_view take(uint64_t size) {
    if (size > rest_.size()) refuse();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  uint64_t take_varint() {
    uint64_t result = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      result |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return result;
    }
    refuse();
  }

  std::string_view rest_;
};

SourceToken read_piece(std::string_view message) {
  enum { kText = 1, kScore = 2, kType = 3 };
  SourceToken token{.type = TokenType::normal};
  for (Fields field(message); field.next();) {
    if (field.number == kText) token.text = field.bytes;
    if (field.number == kScore)
      token.score = std::bit_cast<float>(static_cast<uint32_t>(field.value));
    if (field.number == kType) token.type = static_cast<TokenType>(field.value);
  }
  return token;
}

void read_trainer_spec(std::string_view message, Source& source) {
  enum { kModelType = 3, kWhitespaceAsSuffix = 24, kBos = 41, kEos = 42 };
  enum { kUnigram = 1, kBpe = 2 };
  for (Fields field(message); field.next();) {
    if (field.number == kModelType) {
      if (field.value != kUnigram && field.value != kBpe)
        fail("only BPE and Unigram are supported");
      source.kind = field.value == kBpe ? Kind::sentence_piece : Kind::unigram;
    } else if (field.number == kWhitespaceAsSuffix && field.value != 0) {
      fail("treat_whitespace_as_suffix is not supported");
    } else if (field.number == kBos || field.number == kEos) {
      const auto id = static_cast<Token>(field.value);
      (field.number == kBos ? source.bos : source.eos) = id < 0 ? std::nullopt : std::optional(id);
    }
  }
}

void read_normalizer_spec(std::string_view message, Metadata& metadata) {
  enum { kCharacterMap = 2, kAddDummyPrefix = 3, kRemoveExtraSpaces = 4 };
  for (Fields field(message); field.next();) {
    if (field.number == kCharacterMap && !field.bytes.empty()) {
      metadata.set_bytes(key::kCharacterMap, {reinterpret_cast<const uint8_t*>(field.bytes.data()),
                                              field.bytes.size()});
    }
    if (field.number == kAddDummyPrefix) metadata.set_flag(key::kAddSpacePrefix, field.value != 0);
    if (field.number == kRemoveExtraSpaces) {
      metadata.set_flag(key::kRemoveExtraSpaces, field.value != 0);
    }
  }
}

}  // namespace

void read_sentence_piece_model(const std::filesystem::path& path, Source& source,
                               Metadata& metadata) {
  // The defaults of the fields, which a message omits.
  source.kind = Kind::unigram;
  source.bos = 1;
  source.eos = 2;
  metadata.set_flag(key::kAddSpacePrefix, true);
  metadata.set_flag(key::kRemoveExtraSpaces, true);

  enum { kPiece = 1, kTrainerSpec = 2, kNormalizerSpec = 3 };
  const Mapping file = Mapping::of_file(path);
  Token count = 0;
  for (Fields field({reinterpret_cast<const char*>(file.data()), file.bytes().size()});
       field.next();) {
    if (field.number == kPiece) {
      source.at(count) = read_piece(field.bytes);
      if (source.at(count).type == TokenType::unknown) source.unknown = count;
      ++count;
    }
    if (field.number == kTrainerSpec) read_trainer_spec(field.bytes, source);
    if (field.number == kNormalizerSpec) read_normalizer_spec(field.bytes, metadata);
  }
  if (!source.unknown) fail("it has no unknown token, so it is not a SentencePiece model");
}

}  // namespace suri::tokenizer
