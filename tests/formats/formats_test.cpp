#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "formats/bytes.h"
#include "formats/gguf.h"
#include "formats/gguf_writer.h"
#include "formats/json_file.h"
#include "formats/safetensors.h"

namespace suri {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
namespace fs = std::filesystem;

/// The message of the `Error` that `action` throws, or nothing.
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

Metadata sample_metadata() {
  Metadata metadata;
  metadata.set_text("name", "tiny");
  metadata.set_uint32("count", 7);
  metadata.set_float32("real", 0.5F);
  metadata.set_flag("flag", true);
  metadata.set_int32s("ids", std::vector<int32_t>{-1, 2});
  metadata.set_float32s("scores", std::vector<float>{1.5F});
  metadata.set_bytes("bytes", std::vector<uint8_t>{1, 2, 3, 4, 5, 6, 255});
  metadata.set_texts("words", std::vector<std::string>{"", "a\n"});
  return metadata;
}

/// Reads every value and every byte, as a user of the file would.
void read_everything(const Gguf& model) {
  for (const std::string_view key : model.metadata.keys()) model.metadata.describe(key);
  for (const Tensor& tensor : model.tensors) {
    const PlannedTensor planned{tensor.name, tensor.type, tensor.shape};
    EXPECT_EQ(std::string(as_text(tensor.data)).size(), planned.bytes());
    EXPECT_EQ(model.find(tensor.name), &tensor);
  }
}

std::string safetensors(std::string_view header, size_t data_bytes) {
  std::string bytes;
  append_string(bytes, header);
  return bytes + std::string(data_bytes, 'x');
}

std::string sample_safetensors() {
  return safetensors(R"({"__metadata__":{"format":"pt"},
      "a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]},
      "ids":{"dtype":"I64","shape":[1],"data_offsets":[12,20]},
      "scalar":{"dtype":"F32","shape":[],"data_offsets":[20,24]}})",
                     24);
}

class Files : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string name = ::testing::TempDir() + "suri-formats-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder = name;
    path = folder / "file";
  }
  void TearDown() override { fs::remove_all(folder); }

  const fs::path& holding(std::string_view bytes) const {
    fs::remove(path);
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }
  std::string contents() const { return std::string(as_text(Mapping::of_file(path).bytes())); }
  std::string gguf_error(std::string_view bytes) const {
    return error_of([&] { read_everything(Gguf::open(holding(bytes))); });
  }
  std::string safetensors_error(std::string_view bytes) const {
    return error_of([&] { read_safetensors(holding(bytes)); });
  }

  /// Ends with the last tensor's last byte.
  std::string sample_gguf() const {
    const std::vector<PlannedTensor> tensors = {{"tensor.b", WeightType::Q8_0, {3, 32}},
                                                {"tensor.a", WeightType::F32, {8}}};
    write_gguf(path, sample_metadata(), tensors, [&](size_t i, const ByteSink& sink) {
      for (size_t n = 0; n < tensors[i].bytes(); ++n) sink(std::vector{static_cast<std::byte>(n)});
    });
    return contents();
  }

  /// The sample with `replacement` written `skip` bytes after the end of `anchor`.
  template <class T>
  std::string patched(std::string_view anchor, size_t skip, T replacement) const {
    std::string bytes = sample_gguf();
    std::memcpy(&bytes[bytes.find(anchor) + anchor.size() + skip], &replacement, sizeof(T));
    return bytes;
  }

  fs::path folder;
  fs::path path;
};

TEST(Metadata, IsLenientAboutWidthAndStrictAboutKind) {
  const Metadata metadata = sample_metadata();
  EXPECT_EQ(metadata.real("count"), 7);
  EXPECT_THAT(*metadata.reals("ids"), ElementsAre(-1, 2));
  EXPECT_EQ(metadata.integer("absent"), std::nullopt);
  EXPECT_EQ(error_of([&] { metadata.integer("name"); }),
            "key name should be an integer, but is the string tiny");
  EXPECT_THROW(metadata.integer("real"), Error);
  EXPECT_THROW(metadata.integer("ids"), Error);
  EXPECT_THROW(metadata.flag("count"), Error);
  EXPECT_THROW(metadata.texts("name"), Error);
}

TEST(Metadata, DescribesValuesOnOneShortLine) {
  Metadata metadata = sample_metadata();
  EXPECT_EQ(metadata.describe("words"), R"(["", "a\x0a"])");
  EXPECT_EQ(metadata.describe("bytes"), "[1, 2, 3, 4, 5, 6, ...] (7 values)");
  metadata.set_text("long", std::string(79, 'a') + "\u00e9 and more");
  EXPECT_EQ(metadata.describe("long"), std::string(79, 'a') + "...");
}

TEST(Metadata, OverridesKeepAKeysPlace) {
  Metadata metadata;
  for (const char* text : {"z=int:1", "b=float:1e-3", "c=bool:false", "d=str:x=y:z", "z=int:-5"}) {
    metadata.apply_override(text);
  }
  EXPECT_THAT(metadata.keys(), ElementsAre("z", "b", "c", "d"));
  EXPECT_EQ(metadata.integer("z"), -5);
  EXPECT_EQ(metadata.real("b"), 1e-3);
  EXPECT_EQ(metadata.flag("c"), false);
  EXPECT_EQ(metadata.text("d"), "x=y:z");
  for (const char* text : {"", "a", "a=1", "=int:1", "a=int:", "a=int:1.5", "a=float:nan", "a=u8:1",
                           "a=bool:1", "a=int:99999999999999999999"}) {
    EXPECT_THROW(metadata.apply_override(text), Error) << text;
  }
}

TEST_F(Files, GgufRoundTrips) {
  const size_t size = sample_gguf().size();
  const Gguf model = Gguf::open(path);
  EXPECT_EQ(model.file_bytes, size);
  std::string written, read;
  sample_metadata().encode(written);
  model.metadata.encode(read);
  EXPECT_EQ(read, written);
  EXPECT_THAT(*model.metadata.texts("words"), ElementsAre("", "a\n"));
  EXPECT_THAT(model.find("tensor.b")->shape, ElementsAre(3, 32));
  EXPECT_EQ(model.find("tensor.b")->data.back(), std::byte{101});
  EXPECT_EQ(model.find("tensor.a")->data.back(), std::byte{31});
  EXPECT_EQ(model.find("tensor"), nullptr);
}

TEST_F(Files, AFailedWriteLeavesTheOldFileAlone) {
  holding("old");
  const std::vector<PlannedTensor> tensors = {{"t", WeightType::F32, {8}}};
  const auto stop = [](size_t, const ByteSink&) { throw std::logic_error("stop"); };
  EXPECT_THROW(write_gguf(path, {}, tensors, stop), std::logic_error);
  EXPECT_THAT(error_of([&] { write_gguf(folder, {}, {}, stop); }), HasSubstr("not a regular file"));
  EXPECT_THAT(error_of([&] { write_gguf(folder / "no/file", {}, {}, stop); }),
              HasSubstr("no/file"));
  EXPECT_EQ(contents(), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Files, OtherKindsOfFileAreNamed) {
  EXPECT_THAT(gguf_error(""), HasSubstr("empty"));
  EXPECT_THAT(gguf_error("\n<!doctype html>"), HasSubstr("web page"));
  EXPECT_THAT(gguf_error("version https://git-lfs.github.com/spec/v1"), HasSubstr("Git LFS"));
  EXPECT_THAT(gguf_error(sample_safetensors()), HasSubstr("safetensors"));
  EXPECT_THAT(gguf_error("tjgg...."), HasSubstr("GGML"));
  EXPECT_THAT(safetensors_error("version https://git-lfs.github.com/"), HasSubstr("Git LFS"));
}

TEST_F(Files, DamagedGgufFieldsAreNamed) {
  constexpr uint64_t kHuge = uint64_t{1} << 62;
  const std::pair<std::string, const char*> cases[] = {
      {patched("GGUF", 0, 1), "version 1"},
      {patched("GGUF", 0, 99), "version 99"},
      {patched("GGUF", 4, kHuge), "tensors"},
      {patched("GGUF", 12, kHuge), "keys"},
      {patched("name", 0, 13), "key name: its type"},
      {patched("name", 4, ~uint64_t{0}), "key name"},
      {patched("scores", 8, kHuge), "key scores"},
      {patched("words", 8, kHuge), "key words"},
      {patched("fla", -size_t{3}, std::to_array({'n', 'a', 'm', 'e'})), "key name appears twice"},
      {patched("tensor.", 0, 'a'), "tensor tensor.a appears twice"},
      {patched("tensor.b", 0, 5), "5 dimensions"},
      {patched("tensor.b", 4, uint64_t{33}), "rows of 33"},
      {patched("tensor.b", 12, kHuge), "impossible dimension"},
      {patched("tensor.b", 20, 1000), "type 1000"},
      {patched("tensor.b", 24, uint64_t{1}), "not aligned"},
      {patched("tensor.b", 24, uint64_t{32}), "overlaps"},
      {patched("tensor.b", 24, -uint64_t{32}), "cut short"},
  };
  for (const auto& [bytes, message] : cases) EXPECT_THAT(gguf_error(bytes), HasSubstr(message));
}

TEST_F(Files, EveryTruncationIsRefused) {
  const std::string gguf = sample_gguf();
  for (size_t size = 0; size < gguf.size(); ++size) {
    EXPECT_THAT(gguf_error(gguf.substr(0, size)), HasSubstr(path.string())) << size;
  }
  const std::string other = sample_safetensors();
  for (size_t size = 0; size < other.size(); ++size) {
    EXPECT_THAT(safetensors_error(other.substr(0, size)), HasSubstr(path.string())) << size;
  }
}

TEST_F(Files, CorruptionIsReadOrRefusedByName) {
  std::mt19937 random(1);
  const auto corrupted = [&](std::string bytes, std::string_view alphabet) {
    for (unsigned n = random() % 3; n < 3; ++n) {
      bytes[random() % bytes.size()] = alphabet[random() % alphabet.size()];
    }
    return bytes;
  };
  const std::string gguf = sample_gguf();
  const auto is_clean = ::testing::AnyOf("", HasSubstr(path.string()));
  for (int i = 0; i < 2000; ++i) {
    EXPECT_THAT(gguf_error(corrupted(gguf, {"\0\1\2\10\11\14\40\177\200\377", 10})), is_clean);
    EXPECT_THAT(safetensors_error(corrupted(sample_safetensors(), "0129-e.,[]{}\"\\\377")),
                is_clean);
  }
}

TEST_F(Files, SafetensorsGivesOnlyWeights) {
  const auto tensors = read_safetensors(holding(sample_safetensors()));
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_EQ(tensors[0].type, WeightType::BF16);
  EXPECT_THAT(tensors[0].shape, ElementsAre(2, 3));
  EXPECT_EQ(tensors[0].data.size(), 12);
  EXPECT_THAT(tensors[1].shape, ElementsAre(1));
}

TEST_F(Files, DamagedSafetensorsFieldsAreNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"t":5})", "tensor t: it has no dtype"},
      {R"({"t":{"dtype":"F8_E4M3"}})", "F8_E4M3"},
      {R"({"t":{"dtype":"F32","shape":[-1],"data_offsets":[0,4]}})", "whole numbers"},
      {R"({"t":{"dtype":"F32","shape":[1],"data_offsets":[4,0]}})", "not a range"},
      {R"({"t":{"dtype":"F32","shape":[1],"data_offsets":[0,8]}})", "differ in size"},
      {R"({"t":{"dtype":"F32","shape":[4611686018427387905],"data_offsets":[0,4]}})", "larger"},
      {R"({"t":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},
           "u":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}})",
       "tensor u overlaps"},
  };
  for (const auto& [header, message] : cases) {
    EXPECT_THAT(safetensors_error(safetensors(header, 8)), HasSubstr(message));
  }
}

TEST_F(Files, ShardsStayInTheirFolder) {
  const auto error = [&] { return error_of([&] { read_checkpoint_tensors(folder); }); };
  EXPECT_THAT(error(), HasSubstr("neither model.safetensors"));
  fs::rename(holding(R"({"weight_map":{"t":"../other"}})"),
             folder / "model.safetensors.index.json");
  EXPECT_THAT(error(), HasSubstr("same folder"));
}

TEST_F(Files, JsonIsReadAsPythonAndEditorsWriteIt) {
  const auto value = read_json(holding("\xEF\xBB\xBF[NaN,\r\n-Infinity, \"\\\"NaN[\", -1]"));
  EXPECT_EQ(value.dump(), R"([null,null,"\"NaN[",-1])");
}

TEST_F(Files, BadJsonNamesTheFile) {
  const std::pair<std::string, const char*> cases[] = {{std::string(100000, '['), "levels deep"},
                                                       {"{\n\"a\": }", "line 2"},
                                                       {"", "empty"},
                                                       {"\"\\", "not valid JSON"},
                                                       {"[1e999]", "not valid JSON"},
                                                       {"\xFF\xFE{", "UTF-16"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(error_of([&] { read_json(holding(bad.first)); }),
                ::testing::AllOf(HasSubstr(path.string()), HasSubstr(bad.second)));
  }
}

}  // namespace
}  // namespace suri
