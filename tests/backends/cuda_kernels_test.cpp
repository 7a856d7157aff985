// Cases that reach the paths between which the CUDA back end chooses: the width of a tile, and
// split columns and positions.

#include <set>

#include "backends/cuda_setups.h"

namespace suri::testing {
namespace {

class CudaKernels : public Conformance {};

/// Whole numbers with a 127 in every chunk, which lose nothing as bytes or as halves.
Floats exact_inputs(RandomProgram& p, size_t count) {
  Floats inputs(count);
  for (size_t i = 0; i < count; ++i) {
    inputs[i] = static_cast<float>(i % 32 == 5 ? 127 : p.between(-127, 127)) / 64;
  }
  return inputs;
}

TEST_P(CudaKernels, EveryFormatWithManyTokens) {
  for (const TypeInfo& type : all_types()) {
    SCOPED_TRACE(type.name);
    RandomProgram p;
    const int columns = round_up(416, type.block_values);
    const Linear op{p.value(columns), {{{p.weight(type.type, 37, columns)}, p.value(37)}}};
    p.add(op);
    compare_rows(p, {11}, {op.parts[0].out}, kHalfInputError,
                 {{op.in, exact_inputs(p, size_t{11} * columns)}});
  }
}

TEST_P(CudaKernels, EveryWidthOfTileWithSplitColumnsAndSeveralItems) {
  for (const WeightType type : {WeightType::Q5_1, WeightType::F16}) {
    SCOPED_TRACE(type_info(type).name);
    RandomProgram p;
    constexpr int kColumns = 1120;
    const auto affine = [&](int rows) {
      return Affine{p.weight(type, rows, kColumns), p.normal(rows)};
    };
    const Linear plain{
        .in = p.value(kColumns), .parts = {{affine(132), p.value(132)}}, .residual = p.value(132)};
    const GatedLinear gated{plain.in, affine(70), affine(70), Activation::gelu_tanh, p.value(70)};
    p.add(plain);
    p.add(gated);
    compare_rows(p, {1, 2, 3, 8, 9, 17, 33, 65, 130}, {plain.parts[0].out, gated.out},
                 2 * kHalfInputError, {{plain.in, exact_inputs(p, size_t{130} * kColumns)}});
  }
}

TEST_P(CudaKernels, EnoughTokensAndChannelsForTheWidestTiles) {
  // Those take a tile for each multiprocessor, of which the emulator has four.
  const int channels = device_->name().find("mulated") == std::string::npos ? 16500 : 400;
  RandomProgram p;
  const Linear op{.in = p.value(512),
                  .parts = {{{p.weight(WeightType::Q4_K, channels, 512)}, p.value(channels)}},
                  .residual = p.value(channels)};
  p.add(op);
  compare_rows(p, {140, 256}, {op.parts[0].out}, kHalfInputError,
               {{op.in, exact_inputs(p, size_t{256} * 512)}});
}

TEST_P(CudaKernels, RowsTooLongForABlockToPrepare) {
  RandomProgram p;
  const Linear op{p.value(28672), {{{p.weight(WeightType::Q6_K, 20, 28672)}, p.value(20)}}};
  p.add(op);
  compare_rows(p, {1, 2}, {op.parts[0].out}, kFloatError,
               {{op.in, exact_inputs(p, size_t{2} * 28672)}});
}

TEST_P(CudaKernels, AnOutputMatrixOf152064Rows) {
  RandomProgram p;
  const Linear op{p.value(32), {{{p.weight(WeightType::Q5_1, 152064, 32)}, p.value(152064)}}};
  p.add(op);
  compare_rows(p, {1, 9}, {op.parts[0].out}, kHalfInputError,
               {{op.in, exact_inputs(p, size_t{9} * 32)}});
}

TEST_P(CudaKernels, ContextsWithOddStridesAndWindows) {
  for (const int window : {0, 700}) {
    for (const int context : {1058, 1591, 2050}) {
      SCOPED_TRACE(context);
      AttentionProgram p(2, {1, 16}, window);
      // The two pages that are written stand for all the earlier ones, which keeps the test quick.
      std::vector<int> pages(pages_for(context), 3);
      for (size_t i = 1; i < pages.size(); i += 2) pages[i] = 1;
      const int last_page = (context - 1) / kPageTokens * kPageTokens;
      pages.back() = 0;
      std::vector<Batch> batches(3);
      batches[0].add(std::vector<Token>(size_t{2} * kPageTokens), 0, {pages, pages});
      batches[1].add(std::vector<Token>(context - 1 - last_page), last_page, {pages, pages});
      batches[2].add(std::vector<Token>(1), context - 1, {pages, pages});
      compare(p, batches, {p.attention.out}, kCacheError);
    }
  }
}

TEST_P(CudaKernels, DecodingStoresIntoEveryWarpsTileAndSplitsLongContexts) {
  pages_ = {2};
  constexpr auto kByte = WeightType::Q8_0;
  for (const auto& [heads, state] : {std::pair{4, State{1, 128}},
                                     {32, {2, 64, 40, 0, kByte, WeightType::Q4_0}},
                                     {3, {1, 256}}}) {
    SCOPED_TRACE(state.key_size);
    AttentionProgram p(heads, state);
    std::get<Attention>(p.program.instructions[1].operation).sinks = p.normal(heads);
    std::vector<Batch> batches(1);
    std::vector<std::vector<int>> tables = {{1}};
    batches[0].add(std::vector<Token>(kPageTokens), 0, {tables[0]});
    // As above, one page stands for all the earlier ones.
    for (const int position : {64, 79, 80, 127, 128, 150, 255, 256, 300, 700, 1100}) {
      tables.emplace_back(pages_for(position + 1), 1).back() = 0;
      batches.emplace_back().add(std::vector<Token>(1), position, {tables.back()});
    }
    compare(p, batches, {p.attention.out}, kCacheError);
  }
}

TEST_P(CudaKernels, WideHeadsOfAwkwardSizesWithSplitPositions) {
  pages_ = {2};
  constexpr auto kByte = WeightType::Q8_0;
  for (const auto& [heads, state] : {std::pair{20, State{1, 576, 512}},
                                     {2, {1, 270, 30, 0, kByte}},
                                     {3, {1, 18, 555, 0, kByte, kByte}}}) {
    SCOPED_TRACE(state.key_size);
    AttentionProgram p(heads, state);
    std::get<Attention>(p.program.instructions[1].operation).sinks = p.normal(heads);
    // As above, one page stands for all the earlier ones. Its unwritten slots are zeros.
    const std::vector<int> pages = {1, 1, 1, 1, 1, 1, 0};
    std::vector<Batch> batches(2);
    batches[0].add(std::vector<Token>(7), 0, {pages});
    batches[1].add(std::vector<Token>(1), 6 * kPageTokens, {pages});
    compare(p, batches, {p.attention.out}, kCacheError);
  }
}

TEST_P(CudaKernels, FourPartsInOneLaunchAndAClampedGateInTwo) {
  RandomProgram p;
  Linear linear{.in = p.value(64)};
  for (const int rows : {130, 5, 40, 33}) {
    linear.parts.push_back({{p.weight(WeightType::Q8_0, rows, 64)}, p.value(rows)});
  }
  const GatedLinear gated{linear.in,
                          {p.weight(WeightType::Q8_0, 50, 64), p.normal(50, 6)},
                          {p.weight(WeightType::Q5_0, 50, 64), p.normal(50, 6)},
                          Activation::clamped_silu,
                          p.value(50)};
  p.add(linear);
  p.add(gated);
  std::vector<ValueId> outputs = operands(linear).outputs;
  outputs.push_back(gated.out);
  compare_rows(p, {1, 20}, outputs, 2 * kHalfInputError,
               {{linear.in, exact_inputs(p, size_t{20} * 64)}});
}

TEST_P(CudaKernels, AScanWithTooManyKeyChannelsIsRefused) {
  for (const int key_size : {256, 257}) {
    RandomProgram p;
    p.add(p.scan(Scan::Rule::mamba, {1, key_size, 4}, 1));
    EXPECT_EQ(refuses(p.program), key_size > 256);
  }
}

TEST_P(CudaKernels, ExpertsAloneInStripsAndInTiles) {
  RandomProgram p;
  const Route route{p.value(24), true, p.value(3), p.value(3)};
  const Experts op{.in = p.value(256),
                   .experts = route.experts,
                   .shares = route.shares,
                   .gate = p.weight(WeightType::Q4_K, 96, 256, 24),
                   .up = p.weight(WeightType::Q6_K, 96, 256, 24),
                   .down = p.weight(WeightType::F16, 40, 96, 24),
                   .out = p.value(40)};
  p.add(route);
  p.add(op);
  compare_rows(p, {1, 3, 7, 30, 70}, {op.out}, kByteInputError);
}

TEST_P(CudaKernels, DeterministicRowsAreAlikeInStripsAndInTiles) {
  const auto backend = GetParam().make(1, true);
  for (const WeightType type :
       {WeightType::Q4_K, WeightType::Q6_K, WeightType::Q2_K, WeightType::Q5_0, WeightType::IQ4_NL,
        WeightType::Q8_0, WeightType::TQ2_0, WeightType::NVFP4, WeightType::F16}) {
    RandomProgram p;
    // Slices of three chunks, which end within stages.
    const int columns = round_up(1120, type_info(type).block_values);
    const Norm norm{
        p.value(columns), p.normalizer(Normalizer::Kind::rms, columns), {}, p.value(columns)};
    const Linear op{norm.out, {{{p.weight(type, 24, columns)}, p.value(24)}}};
    p.add(norm);
    p.add(op);
    p.program.hidden = op.parts[0].out;
    const auto segment = backend->compile(p.program, whole(p.program), {.rows = 20}, {});
    const Floats inputs = p.normal(size_t{20} * columns);
    std::set<Floats> first_rows;
    for (const int rows : {1, 5, 20}) {
      segment->write(norm.in, inputs);
      segment->run(rows_of_one_sequence(rows), {});
      Floats row(24);
      segment->read(op.parts[0].out, 0, row);
      first_rows.insert(row);
    }
    EXPECT_EQ(first_rows.size(), 1) << type_info(type).name;
  }
}

TEST_P(CudaKernels, DeterministicSpansAreAlikeSplitOrInTurn) {
  const auto backend = GetParam().make(1, true);
  for (const int window : {0, 300}) {
    AttentionProgram p(1, {1, 16}, window);
    if (window > 0) std::get<Attention>(p.program.instructions[1].operation).sinks = {3};
    constexpr int kRows = 1100;
    const std::vector<int> pages = consecutive(pages_for(kRows));
    const auto segment =
        backend->compile(p.program, whole(p.program), {kRows, 1, kRows, {18, 0}}, {});
    const Floats rows = p.normal(size_t{16} * kRows);
    const Floats together = p.run(*segment, 0, pages, rows);
    for (const int position : {255, 256, 600, kRows - 1}) {
      const auto row_in = [&](const Floats& all) {
        return Floats(&all[size_t{16} * position], &all[size_t{16} * position] + 16);
      };
      EXPECT_EQ(p.run(*segment, position, pages, row_in(rows)), row_in(together)) << position;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, CudaKernels, ::testing::ValuesIn(kCudaDevices), device_name);

}  // namespace
}  // namespace suri::testing
