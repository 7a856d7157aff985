// What is particular to the CPU back end: its tiles, its choice of kernels, and weights that stay
// in the file.

#include "backends/cpu/cpu.h"

#include <gtest/gtest.h>

#include "support/random_program.h"

namespace suri::testing {
namespace {

TEST(Cpu, UsesTheKernelsOfItsProcessor) {
  const char* expected = std::getenv("SURI_EXPECTED_KERNELS");
  const std::string name = make_cpu_backend({})->name();
  if (expected != nullptr) {
    EXPECT_EQ(name, std::string("cpu (") + expected + ")");
  }
  EXPECT_EQ(make_cpu_backend({.kernels = "portable"})->name(), "cpu (portable)");
}

TEST(Cpu, EveryTileGivesARowTheSameBitsInEveryFormat) {
  constexpr int kMostRows = 13;  // every first tile, alone and before others
  constexpr size_t kOutputs = 17;
  const auto backend = make_cpu_backend({});
  for (const TypeInfo& type : all_types()) {
    RandomProgram p;
    const int columns = round_up(300, type.block_values);  // ends inside a panel where it can
    const Linear op{p.value(columns),
                    {{{p.weight(type.type, kOutputs, columns)}, p.value(kOutputs)}}};
    p.add(op);
    p.program.hidden = op.parts[0].out;
    const auto segment = backend->compile(p.program, whole(p.program), {.rows = kMostRows}, {});
    const Floats inputs = p.normal(size_t{kMostRows} * columns);
    const auto multiply = [&](size_t first, size_t rows) {
      Batch batch;
      batch.add(std::vector<Token>(rows), 0, {});
      segment->write(op.in, std::span(inputs).subspan(first * columns, rows * columns));
      segment->run(batch, {});
      Floats outputs(rows * kOutputs);
      segment->read(op.parts[0].out, 0, outputs);
      return outputs;
    };
    Floats alone;
    for (int rows = 1; rows <= kMostRows; ++rows) {
      const Floats last = multiply(rows - 1, 1);
      alone.insert(alone.end(), last.begin(), last.end());
      EXPECT_TRUE(multiply(0, rows) == alone) << type.name << ", " << rows << " rows";
    }
  }
}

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
