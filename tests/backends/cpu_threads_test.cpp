// How the CPU back end shares work among many threads and several memory nodes.

#include <gtest/gtest.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/weights.h"
#include "support/random_program.h"

namespace suri::testing {
namespace {

/// Teams that end at these threads. All have the first node, which is the one that is sure to
/// exist.
std::vector<os::NodeTeam> made_up_teams(const std::vector<int>& end_threads) {
  std::vector<os::NodeTeam> teams;
  teams.reserve(end_threads.size());
  for (const int end : end_threads) {
    teams.push_back({0, os::allowed_cpus(), end, std::vector<int>(end_threads.size())});
  }
  return teams;
}

/// The logits of every position, computed in steps of these sizes.
Floats logits_in_steps(const Program& program, const CpuOptions& options, double resident_share,
                       std::span<const Token> tokens, const std::vector<int>& steps) {
  const auto length = static_cast<int>(tokens.size());
  const std::vector<int> pages = consecutive(pages_for(length));
  // A long context leaves room to share out the spans of several rows.
  Capacity capacity{length, length, 32 * length, {pages_for(length), pages_for(length)}};
  capacity.resident_share = resident_share;
  const auto backend = make_cpu_backend(options);
  const auto segment = backend->compile(program, whole(program), capacity, {});
  constexpr size_t kWidth = RandomModel::kVocabulary;
  Floats logits(length * kWidth);
  int done = 0;
  for (const int rows : steps) {
    Batch batch;
    batch.add(tokens.subspan(done, rows), done, {pages, pages});
    for (int row = 0; row < rows; ++row) batch.keep(row, true);
    segment->run(batch, {});
    segment->read(*program.logits, 0, std::span(logits).subspan(done * kWidth, rows * kWidth));
    done += rows;
  }
  return logits;
}

TEST(CpuThreads, ManyThreadsAndSeveralNodesChangeNoBit) {
  const std::vector<int> steps = {250, 1, 37, 1, 13, 2};
  for (const ModelShape& shape : {ModelShape{.type = WeightType::Q5_1, .width = 544, .experts = 5},
                                  {.type = WeightType::IQ2_XS, .width = 256, .window = 100},
                                  {.cache = WeightType::Q8_0, .width = 72}}) {
    RandomModel model(shape);
    const Program& program = model.program;
    std::get<Embed>(model.program.instructions.front().operation).tokens =
        operands(program.instructions.back().operation).matrices.front();
    const auto tokens =
        model.tokens(std::accumulate(steps.begin(), steps.end(), 0), RandomModel::kVocabulary);
    const Floats wanted = logits_alone(program, *make_cpu_backend({}), tokens);
    const auto agrees = [&](const CpuOptions& options, double resident_share) {
      return logits_in_steps(program, options, resident_share, tokens, steps) == wanted;
    };
    SCOPED_TRACE(type_info(shape.type).name);
    EXPECT_TRUE(agrees({.threads = 40}, 1));
    EXPECT_TRUE(agrees({.threads = 9, .mmap = false, .teams = made_up_teams({4, 5, 9})}, 1));
    EXPECT_TRUE(agrees({.threads = 4, .teams = made_up_teams({2, 4})}, 0.7));
  }
}

TEST(CpuThreads, EachNodeHoldsItsTeamsPartOfEveryExpertInOneRange) {
  RandomModel model({.width = 256, .experts = 3});
  ThreadPool threads(4, made_up_teams({1, 4}));
  const cpu::Context context{{}, cpu::choose_kernels(""), threads};
  cpu::Weights weights(context, model.program, whole(model.program), 1);
  weights.load({});

  std::array<std::vector<const std::byte*>, 2> by_team;
  for (const Instruction& instruction : model.program.instructions) {
    if (!std::holds_alternative<Experts>(instruction.operation)) continue;
    for (const WeightId id : operands(instruction.operation).matrices) {
      const cpu::Matrix& matrix = weights[id];
      for (int expert = 0; expert < 3; ++expert) {
        for (int strip = 0; strip < matrix.strips; ++strip) {
          by_team.at(strip < matrix.strips / 4 ? 0 : 1).push_back(matrix.strip(expert, strip, {}));
        }
      }
    }
  }
  ASSERT_FALSE(by_team[0].empty());
  EXPECT_LT(std::ranges::max(by_team[0]), std::ranges::min(by_team[1]));
}

TEST(CpuWeights, StripsThatGainAColumnAreRepackedAndPlannedFor) {
  RandomModel model({.type = WeightType::F8_E4M3, .width = 33});
  const Program& program = model.program;
  const WeightId output = operands(program.instructions.back().operation).matrices.front();
  std::get<Embed>(model.program.instructions.front().operation).tokens = output;
  ThreadPool threads(1);
  const cpu::Context context{{}, cpu::choose_kernels(""), threads};
  const cpu::Weights weights(context, program, whole(program), 1);
  ASSERT_GT(weights[output].strip_bytes, weights[output].strip_rows * 33);

  uint64_t repacked = 0;
  for (const Instruction& instruction : program.instructions) {
    for (const WeightId id : operands(instruction.operation).matrices) {
      repacked += weights[id].all_strips() * weights[id].strip_bytes;
    }
  }
  EXPECT_EQ(weights.resident_bytes(), repacked);
  EXPECT_EQ(weights.streamed_bytes(), 0);

  const auto tokens = model.tokens(20, RandomModel::kVocabulary);
  EXPECT_TRUE(logits_in_steps(program, {.threads = 3}, 1, tokens, {19, 1}) ==
              logits_in_steps(program, {}, 0, tokens, {19, 1}));
}

}  // namespace
}  // namespace suri::testing
