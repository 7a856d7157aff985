// What is particular to the CPU back end: its tiles, its choice of kernels, and weights that stay
// in the file.

#include "backends/cpu/cpu.h"

#include <gtest/gtest.h>

#include "backends/cpu/kernels.h"
#include "backends/cpu_setups.h"
#include "backends/logit_digests.h"
#include "base/error.h"

namespace suri::testing {
namespace {

TEST(Cpu, UsesTheFastestKernelsOrThoseThatAreNamed) {
  const std::vector<std::string> names = cpu_kernel_names();
  if (const char* expected = std::getenv("SURI_EXPECTED_KERNELS")) {
    EXPECT_EQ(names.front(), expected);
  }
  EXPECT_EQ(names.back(), "portable");
  EXPECT_EQ(make_cpu_backend({})->name(), "cpu (" + names.front() + ")");
  for (const std::string& name : names) {
    EXPECT_EQ(std::count(kCpuKernels.begin(), kCpuKernels.end(), name), 1) << "is not tested";
    EXPECT_EQ(make_cpu_backend({.kernels = name})->name(), "cpu (" + name + ")");
  }
  EXPECT_EQ(make_cpu_backend({.kernels = "Port_able"})->name(), "cpu (portable)");
  for (const std::string name : kCpuKernels) {
    if (has_cpu_kernels(name)) continue;
    EXPECT_THROW(make_cpu_backend({.kernels = name}), Error);
  }
}

TEST(Cpu, RepackingTakesNoMoreMemoryThanTheFile) {
  for (const std::string& name : cpu_kernel_names()) {
    const cpu::Kernels& kernels = cpu::choose_kernels(name);
    for (const TypeInfo& type : all_types()) {
      EXPECT_EQ(kernels.matrix(type.type, false).strip_bytes(512),
                kernels.strip_rows * type.bytes(512))
          << name << ", " << type.name;
    }
  }
}

/// By the processor's own instruction where there is one, since MinGW's `std::fma` is wrong.
float fused(float a, float b, float c) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("fma")) {
    asm("vfmadd231ss %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    return c;
  }
#endif
  return std::fma(a, b, c);
}

TEST(Cpu, PortableMultiplyAddsRoundOnce) {
  const auto check = [](float a, float b, float sum) {
    const float wanted = fused(a, b, sum);
    cpu::choose_kernels("portable").add_scaled(&sum, a, &b, 1);
    ASSERT_EQ(sum, wanted) << a << " * " << b;
  };
  // These products are just under half an ulp of an odd sum, and a double rounds them up to a tie.
  check(1 + 0x1p-23F, 0x1p-24F - 0x1p-47F, 1 + 0x1p-23F);
  check(0x1p-75F + 0x1p-98F, 0x1p-75F - 0x1p-98F, 0x1p-130F + 0x1p-149F);
  RandomProgram p;
  for (int i = 0; i < 20'000; ++i) {
    const auto any = [&](int least_exponent) {
      return std::ldexp(static_cast<float>(p.between(-4099, 4099)), p.between(least_exponent, 0));
    };
    check(any(-90), any(-90), any(-149));
  }
}

class CpuKernels : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (!has_cpu_kernels(GetParam())) GTEST_SKIP() << "this processor lacks " << GetParam();
    backend_ = make_cpu_backend({.kernels = GetParam()});
  }

  /// Whose bits a product must have. Two sets have their own arithmetic for BF16, and the others
  /// share that of the plainest tuned one.
  std::unique_ptr<Backend> standard_for(WeightType type) const {
    const std::string name = GetParam();
    if (type != WeightType::BF16) return make_cpu_backend({.kernels = "portable"});
    const bool stands_alone = name == "portable" || name.ends_with("BF16");
    return make_cpu_backend({.kernels = stands_alone ? name : kCpuKernels.at(1)});
  }

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Backend> portable_ = make_cpu_backend({.kernels = "portable"});
};

TEST_P(CpuKernels, EveryFormatGivesAFerryThePortablePanels) {
  const std::array sets = {&cpu::choose_kernels(GetParam()), &cpu::choose_kernels("portable")};
  for (const TypeInfo& type : all_types()) {
    RandomProgram p;
    const int columns = round_up(101, type.block_values);
    const Weight weight = p.program.weights[p.weight(type.type, 32, columns)];
    // The second 16 rows, which in the widest sets are half a strip.
    std::array<WeightPanel, 2> panels{};
    for (size_t i = 0; i < sets.size(); ++i) {
      const cpu::MatrixKernels kernels = sets[i]->matrix(type.type, false);
      const int rows = sets[i]->strip_rows;
      const Mapping strip = Mapping::of_zeros(kernels.strip_bytes(columns));
      kernels.pack(weight.row(0, 32 - rows), rows, columns, strip.data());
      kernels.read_panel(strip.data(), columns, rows - WeightPanel::kRows, 0, panels[i]);
    }
    const auto& [got, wanted] = panels;
    EXPECT_TRUE(got.words == wanted.words && got.scales == wanted.scales &&
                got.mins == wanted.mins && got.d == wanted.d)
        << type.name;
  }
}

TEST_P(CpuKernels, EveryTileGivesARowThePortableBitsInEveryFormat) {
  constexpr int kMostRows = 15;  // every tile, alone and before others
  constexpr size_t kOutputs = 37;
  for (const TypeInfo& type : all_types()) {
    RandomProgram p;
    const int columns = round_up(301, type.block_values);  // ends inside a panel where it can
    const Linear op{p.value(columns),
                    {{{p.weight(type.type, kOutputs, columns)}, p.value(kOutputs)}}};
    p.add(op);
    p.program.hidden = op.parts[0].out;
    const auto compile = [&](Backend& backend) {
      return backend.compile(p.program, whole(p.program), {.rows = kMostRows}, {});
    };
    const auto tested = compile(*backend_);
    const auto standard_backend = standard_for(type.type);
    const auto standard = compile(*standard_backend);
    const Floats inputs = p.normal(size_t{kMostRows} * columns);
    const auto multiply = [&](Segment& segment, size_t first, size_t rows) {
      Batch batch;
      batch.add(std::vector<Token>(rows), 0, {});
      segment.write(op.in, std::span(inputs).subspan(first * columns, rows * columns));
      segment.run(batch, {});
      Floats outputs(rows * kOutputs);
      segment.read(op.parts[0].out, 0, outputs);
      return outputs;
    };
    Floats alone;
    for (int rows = 1; rows <= kMostRows; ++rows) {
      const Floats last = multiply(*standard, rows - 1, 1);
      alone.insert(alone.end(), last.begin(), last.end());
      EXPECT_TRUE(multiply(*tested, 0, rows) == alone) << type.name << ", " << rows << " rows";
    }
  }
}

TEST_P(CpuKernels, StripsHoldEveryByteThatAFileCan) {
  const cpu::Kernels& kernels = cpu::choose_kernels(GetParam());
  constexpr int kColumns = 1024;
  RandomProgram p;
  for (const TypeInfo& type : all_types()) {
    const cpu::MatrixKernels matrix = kernels.matrix(type.type, false);
    std::vector<std::byte> rows(kernels.strip_rows * type.bytes(kColumns));
    for (std::byte& byte : rows) byte = static_cast<std::byte>(p.random());
    std::vector<std::byte> strip(matrix.strip_bytes(kColumns));
    matrix.pack(rows.data(), kernels.strip_rows, kColumns, strip.data());
    for (int row = 0; row < kernels.strip_rows; ++row) {
      Floats wanted(kColumns);
      Floats got(kColumns);
      dequantize(type.type, &rows[row * type.bytes(kColumns)], wanted);
      matrix.read_row(strip.data(), kColumns, row, got.data());
      const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
      ASSERT_TRUE(std::equal(got.begin(), got.end(), wanted.begin(), same)) << type.name;
    }
  }
}

TEST_P(CpuKernels, EverySmallFloatIsMultipliedAsItself) {
  std::array<uint8_t, 256> all{};
  std::iota(all.begin(), all.end(), 0);
  RandomProgram p;
  p.program.weights.push_back(
      {WeightType::F8_E4M3, 1, 256, 1, reinterpret_cast<const std::byte*>(all.data())});
  const Linear op{p.value(1), {{{0}, p.value(256)}}};
  p.add(op);
  p.program.hidden = op.parts[0].out;
  const auto segment = backend_->compile(p.program, whole(p.program), {.rows = 1}, {});
  Batch batch;
  batch.add(std::vector<Token>(1), 0, {});
  segment->write(op.in, Floats{1});
  segment->run(batch, {});
  Floats got(256);
  segment->read(op.parts[0].out, 0, got);
  for (const uint8_t bits : all) {
    const Float8 weight{bits};
    EXPECT_TRUE(weight.is_nan() ? std::isnan(got[bits]) : got[bits] == weight.value()) << +bits;
  }
}

TEST_P(CpuKernels, TheProductThatGivesLogitsNeverRoundsItsInput) {
  RandomProgram p;
  const Linear op{p.value(45), {{{p.weight(WeightType::BF16, 37, 45)}, p.value(37)}}};
  p.add(op);
  p.program.logits = op.parts[0].out;
  const Floats input = p.normal(45);
  const auto logits = [&](Backend& backend) {
    const auto segment = backend.compile(p.program, whole(p.program), {.rows = 1}, {});
    Batch batch;
    batch.add(std::vector<Token>(1), 0, {});
    segment->write(op.in, input);
    segment->run(batch, {});
    Floats got(37);
    segment->read(op.parts[0].out, 0, got);
    return got;
  };
  EXPECT_LT(relative_error(logits(*backend_), logits(*portable_)), 1e-5);
}

TEST_P(CpuKernels, ModelsGiveThePortableLogits) {
  static const std::string wanted = logit_digests(*portable_);
  EXPECT_EQ(logit_digests(*backend_), wanted);
}

INSTANTIATE_TEST_SUITE_P(Cpu, CpuKernels, ::testing::ValuesIn(kCpuKernels), [](const auto& set) {
  std::string name = set.param;
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
});

TEST(Cpu, WeightsLeftInTheFileSaveMemoryAndChangeNoBit) {
  const auto backend = make_cpu_backend({.threads = 2});
  for (const ModelShape& shape : {ModelShape{.type = WeightType::Q5_1, .width = 96, .experts = 3},
                                  {.type = WeightType::IQ2_XS, .width = 256},
                                  {.type = WeightType::BF16, .width = 40}}) {
    RandomModel model(shape);
    const Program& program = model.program;
    // Tied to the output, the table of tokens is partly repacked too.
    std::get<Embed>(model.program.instructions.front().operation).tokens =
        operands(program.instructions.back().operation).matrices.front();
    const std::vector<Token> tokens = consecutive(RandomModel::kVocabulary);
    const Floats wanted = logits_alone(program, *backend, tokens);
    const std::vector<int> page = {0};
    Batch batch;
    batch.add(tokens, 0, {page, page});
    for (const int row : tokens) batch.keep(row, true);

    Capacity capacity{kPageTokens, kPageTokens, kPageTokens, {1, 1}};
    const MemoryNeed all = backend->measure(program, whole(program), capacity);
    EXPECT_EQ(all.streamed, 0);
    for (const double share : {0.0, 0.6}) {
      capacity.resident_share = share;
      const MemoryNeed need = backend->measure(program, whole(program), capacity);
      EXPECT_LE(need.weights, share * static_cast<double>(all.weights));
      EXPECT_GT(need.streamed, 0);
      const auto segment = backend->compile(program, whole(program), capacity, {});
      segment->run(batch, {});
      Floats logits(wanted.size());
      segment->read(*program.logits, 0, logits);
      EXPECT_TRUE(logits == wanted) << type_info(shape.type).name << ", share " << share;
    }
  }
}

}  // namespace
}  // namespace suri::testing
