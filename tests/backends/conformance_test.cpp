// Every back end against the reference, and against itself under other schedules. A new back end
// joins the list at the end of this file.

#include "backends/conformance.h"

#include <set>

#include "backends/cpu_setups.h"
#include "backends/cuda_setups.h"
#include "backends/vulkan_setups.h"
#include "quant/half.h"

namespace suri::testing {
namespace {

constexpr std::array kActivations = {
    Activation::none, Activation::silu,    Activation::gelu_tanh,    Activation::gelu_erf,
    Activation::tanh, Activation::sigmoid, Activation::relu_squared, Activation::clamped_silu};

TEST_P(Conformance, LinearInEveryFormatAndAwkwardSize) {
  for (const TypeInfo& type : all_types()) {
    for (const auto& [rows, least_columns] : {std::pair{1, 1}, {17, 257}, {47, 700}}) {
      SCOPED_TRACE(std::string(type.name) + " with rows " + std::to_string(rows));
      RandomProgram p;
      const int columns = round_up(least_columns, type.block_values);
      const Linear op{p.value(columns), {{{p.weight(type.type, rows, columns)}, p.value(rows)}}};
      p.add(op);
      // Whole numbers with a 127 in every block lose nothing as bytes, so the bound is tight.
      Floats exact(size_t{7} * columns);
      for (size_t i = 0; i < exact.size(); ++i) {
        exact[i] = static_cast<float>(i % 32 == 5 ? 127 : p.between(-127, 127)) / 64;
      }
      // A single sum can cancel, which magnifies its error.
      compare_rows(p, {1, 2, 7}, {op.parts[0].out}, rows == 1 ? 100 * kFloatError : kFloatError,
                   {{op.in, exact}});
      if (rows > 1) compare_rows(p, {5}, {op.parts[0].out}, tolerance_for(type));
    }
  }
}

TEST_P(Conformance, LinearWithManyTokensOfAnyMagnitude) {
  for (const WeightType id :
       {WeightType::F16, WeightType::Q8_0, WeightType::Q2_K, WeightType::MXFP4, WeightType::NVFP4,
        WeightType::Q1_0, WeightType::F8_E4M3}) {
    const TypeInfo& type = type_info(id);
    SCOPED_TRACE(type.name);
    RandomProgram p;
    const int columns = round_up(77, type.block_values);
    const Linear op{p.value(columns), {{{p.weight(type.type, 70, columns)}, p.value(70)}}};
    p.add(op);
    // Far beyond the range of a half, and again exact as bytes.
    Floats large(size_t{35} * columns);
    for (size_t i = 0; i < large.size(); ++i) {
      large[i] = static_cast<float>(i % 32 == 5 ? 127 : p.between(-127, 127)) * 4096;
    }
    compare_rows(p, {35}, {op.parts[0].out}, kHalfInputError, {{op.in, large}});
  }
}

TEST_P(Conformance, ExtremeLevelsDoNotOverflowShortSums) {
  for (const TypeInfo& type : all_types()) {
    if (type.block_values == 1) continue;
    for (const int fill : {0x00, 0x80, 0xFF}) {
      SCOPED_TRACE(std::string(type.name) + " filled with " + std::to_string(fill));
      RandomProgram p;
      const Linear op{p.value(256), {{{p.weight(type.type, 1, 256, 1, fill)}, p.value(1)}}};
      p.add(op);
      // Inputs as large as can be, each with its weight's sign or all with the opposite one.
      Floats inputs(256);
      dequantize(type.type, p.program.weights[0].data, inputs);
      for (float& x : inputs) x = x < 0 ? -1 : 1;
      for (int i = 0; i < 4 * 256; ++i) inputs.push_back(-inputs[i]);
      compare_rows(p, {1, 5}, {op.parts[0].out}, 10 * kFloatError, {{op.in, inputs}});
    }
  }
}

TEST_P(Conformance, LinearWithMoreRowsThanAGridDimension) {
  RandomProgram p;
  const Linear op{p.value(32), {{{p.weight(WeightType::Q5_1, 65599, 32)}, p.value(65599)}}};
  p.add(op);
  compare_rows(p, {1, 2}, {op.parts[0].out}, kByteInputError);
}

TEST_P(Conformance, LinearWithLongRows) {
  RandomProgram p;
  const Linear op{p.value(2304), {{{p.weight(WeightType::Q4_K, 33, 2304)}, p.value(33)}}};
  p.add(op);
  compare_rows(p, {1, 11}, {op.parts[0].out}, kByteInputError);
}

TEST_P(Conformance, LinearWithThreeFormatsAndManyTokens) {
  RandomProgram p;
  Linear op{.in = p.value(256)};
  for (const WeightType type : {WeightType::Q4_K, WeightType::Q6_K, WeightType::Q4_K}) {
    op.parts.push_back({{p.weight(type, 19, 256), p.normal(19)}, p.value(19)});
  }
  p.add(op);
  compare_rows(p, {257, 3}, operands(op).outputs, kByteInputError);
}

TEST_P(Conformance, ActivationsScalesAndResiduals) {
  for (const Activation activation : kActivations) {
    for (const float inner_scale : {0.5F, 200.0F}) {
      RandomProgram p;
      const auto affine = [&] {
        return Affine{p.weight(WeightType::F32, 21, 33), p.normal(21, 4)};
      };
      const Linear plain{p.value(33), {{affine(), p.value(21)}}, inner_scale, activation, 3,
                         p.value(21)};
      const GatedLinear gated{plain.in, affine(), affine(), activation, p.value(21)};
      p.add(plain);
      p.add(gated);
      compare_rows(p, {1, 13}, {plain.parts[0].out, gated.out}, kFloatError);
    }
  }
}

TEST_P(Conformance, GatedLinearWithTwoFormats) {
  RandomProgram p;
  const GatedLinear op{p.value(512),
                       {p.weight(WeightType::IQ2_XS, 67, 512)},
                       {p.weight(WeightType::Q5_0, 67, 512)},
                       Activation::silu,
                       p.value(67)};
  p.add(op);
  compare_rows(p, {1, 6}, {op.out}, kByteInputError);
}

TEST_P(Conformance, EmbedFromTablesThatAreAlsoMatrices) {
  for (const TypeInfo& type : all_types()) {
    SCOPED_TRACE(type.name);
    RandomProgram p;
    const int width = round_up(45, type.block_values);
    const Embed op{p.weight(type.type, 37, width), 3, p.weight(type.type, 50, width),
                   p.weight(WeightType::F32, 2, width), p.value(width)};
    p.add(op);
    p.add(Linear{p.value(width, RowSet::kept), {{{op.tokens}, p.value(37, RowSet::kept)}}});
    Batch batch;
    batch.add(consecutive(37), 11, {});
    batch.token_types = p.tokens(37, 2);
    compare(p, {&batch, 1}, {op.out}, kFloatError);
  }
}

TEST_P(Conformance, NormAndGather) {
  for (const auto kind : {Normalizer::Kind::rms, Normalizer::Kind::layer}) {
    for (const int width : {1, 7, 64, 1031}) {
      RandomProgram p;
      const Norm op{p.value(width), p.normalizer(kind, width), p.value(width), p.value(width)};
      const Gather kept{op.out, p.value(width, RowSet::kept)};
      const Gather scored{kept.out, p.value(width, RowSet::scored)};
      for (const Operation& operation : std::vector<Operation>{op, kept, scored}) p.add(operation);
      Batch batch = rows_of_one_sequence(41);
      for (const int row : {0, 7, 8, 40}) batch.keep(row, row % 8 == 0);
      compare(p, {&batch, 1}, {op.out, kept.out, scored.out}, kFloatError);
    }
  }
}

TEST_P(Conformance, RoutingBreaksTiesByIndex) {
  for (const bool renormalize : {false, true}) {
    RandomProgram p;
    const Route op{p.value(13), renormalize, p.value(4), p.value(4)};
    p.add(op);
    Floats scores(size_t{13} * 40);
    for (float& score : scores) score = static_cast<float>(p.between(-2, 2));
    compare_rows(p, {1, 40}, {op.experts, op.shares}, kFloatError, {{op.scores, scores}});
  }
}

TEST_P(Conformance, Experts) {
  for (const WeightType type : {WeightType::BF16, WeightType::MXFP4, WeightType::IQ3_S}) {
    RandomProgram p;
    const TypeInfo& info = type_info(type);
    const int width = round_up(35, info.block_values);
    const int hidden = round_up(19, info.block_values);
    const Route route{p.value(5), true, p.value(2), p.value(2)};
    const Experts op{p.value(width),
                     route.experts,
                     route.shares,
                     p.weight(type, hidden, width, 5),
                     p.weight(type, hidden, width, 5),
                     p.weight(type, width, hidden, 5),
                     Activation::silu,
                     0.7F,
                     p.value(width),
                     p.value(width)};
    p.add(route);
    p.add(op);
    compare_rows(p, {1, width < 256 ? 259 : 9}, {op.out}, tolerance_for(info));
  }
}

TEST_P(Conformance, ScalesOfWeightsComeBeforeBiasesAndActivations) {
  for (const WeightType type : {WeightType::F8_E4M3, WeightType::NVFP4}) {
    SCOPED_TRACE(type_info(type).name);
    RandomProgram p;
    const auto affine = [&] { return Affine{p.scaled_weight(type, 21, 64), p.normal(21)}; };
    const Affine unscaled{p.weight(type, 21, 64)};
    const Embed embed{
        p.scaled_weight(type, 3, 64), 8, p.scaled_weight(type, 20, 64), {}, p.value(64)};
    const Linear plain{p.value(64),
                       {{affine(), p.value(21)}, {unscaled, p.value(21)}, {affine(), p.value(21)}},
                       2,
                       Activation::silu};
    const GatedLinear gated{plain.in, affine(), affine(), Activation::silu, p.value(21)};
    for (const Operation& op : std::vector<Operation>{embed, plain, gated}) p.add(op);
    std::vector<ValueId> outputs = operands(plain).outputs;
    outputs.insert(outputs.end(), {embed.out, gated.out});
    compare_rows(p, {1, 20}, outputs,
                 type == WeightType::NVFP4 ? kByteInputError : kHalfInputError);
  }
}

TEST_P(Conformance, EachExpertHasItsOwnScales) {
  RandomProgram p;
  const Route route{p.value(5), true, p.value(2), p.value(2)};
  const Experts op{.in = p.value(64),
                   .experts = route.experts,
                   .shares = route.shares,
                   .gate = p.scaled_weight(WeightType::F8_E4M3, 64, 64, 5),
                   .up = p.scaled_weight(WeightType::F8_E4M3, 64, 64, 5),
                   // Over a megabyte, which the smallest Vulkan device holds in two pieces.
                   .down = p.scaled_weight(WeightType::F32, 900, 64, 5),
                   .out = p.value(900)};
  p.add(route);
  p.add(op);
  compare_rows(p, {1, 5, 30}, {op.out}, kHalfInputError);
}

TEST_P(Conformance, SubnormalScalesAreNotLost) {
  // Weights of a usual size have such scales in Q6_K.
  RandomProgram p;
  std::vector<std::byte> data(32 * type_info(WeightType::Q6_K).bytes(256));
  quantize(WeightType::Q6_K, p.normal(size_t{32} * 256, 0.01F), data.data());
  p.program.weights.push_back({WeightType::Q6_K, 1, 32, 256, data.data()});
  const Linear op{p.value(256), {{{0}, p.value(32)}}};
  p.add(op);
  compare_rows(p, {1, 20}, {op.parts[0].out}, kByteInputError);
}

TEST_P(Conformance, EverySmallFloatIsReadExactly) {
  RandomProgram p;
  std::array<uint8_t, 256> numbers;
  std::iota(numbers.begin(), numbers.end(), 0);
  p.program.weights.push_back(
      {WeightType::F8_E4M3, 1, 256, 1, std::as_bytes(std::span(numbers)).data()});
  const Linear op{p.value(1), {{{0}, p.value(256)}}};
  p.add(op);
  p.program.hidden = op.parts[0].out;
  const auto segment = device_->compile(p.program, whole(p.program), {.rows = 20}, {});
  for (const int rows : {1, 20}) {
    segment->write(op.in, Floats(rows, 1));
    segment->run(rows_of_one_sequence(rows), {});
    Floats got(256);
    segment->read(op.parts[0].out, 0, got);
    for (const uint8_t bits : numbers) {
      const float wanted = Float8{bits}.value();
      EXPECT_TRUE(std::isnan(wanted) ? std::isnan(got[bits]) : got[bits] == wanted)
          << rows << " rows: " << got[bits] << " for " << wanted;
    }
  }
}

TEST_P(Conformance, AttentionOverRaggedBatchesAndScatteredPages) {
  struct Case {
    int heads, kv_heads, head_size, pairs, window;
    float soft_cap;
    bool causal;
    WeightType keys, values;
  };
  constexpr auto kHalf = WeightType::F16;
  constexpr auto kByte = WeightType::Q8_0;
  constexpr auto kNibble = WeightType::Q4_0;
  int index = 0;
  for (const Case& c : {Case{1, 1, 2, 1, 0, 0, true, kHalf, kHalf},
                        {7, 1, 16, 8, 0, 0, true, kHalf, kHalf},
                        {4, 2, 40, 11, 70, 2, true, kHalf, kByte},
                        {2, 2, 64, 32, 1, 0, true, kByte, kByte},
                        {2, 1, 34, 0, 300, 0, true, kByte, kHalf},
                        {2, 2, 24, 12, 0, 0, false, kHalf, kHalf},
                        {2, 1, 72, 0, 0, 0, true, kNibble, kNibble}}) {
    SCOPED_TRACE("case " + std::to_string(++index));
    RandomProgram p;
    const int width = c.heads * c.head_size;
    const int kv_width = c.kv_heads * c.head_size;
    RopeStore store{p.value(width), p.value(kv_width), p.value(kv_width)};
    store.state = p.state({c.kv_heads, c.head_size, c.head_size, 0, c.keys, c.values});
    store.out = p.value(width);
    if (c.pairs > 0) {
      store.rotation = p.rotation(static_cast<Rotation::Pairing>(index % 2), c.pairs, 1.1F);
      if (index == 2 || index == 3) p.add_long_frequencies(100);
    }
    if (index % 3 == 0) {
      store.query_norm = p.normalizer(Normalizer::Kind::rms, c.head_size);
      store.key_norm = p.normalizer(Normalizer::Kind::rms, c.head_size);
    }
    const Attention op{store.out,     store.state, 2 / std::sqrt(static_cast<float>(c.head_size)),
                       c.soft_cap,    c.causal,    c.window,
                       p.value(width)};
    p.add(store);
    p.add(op);

    std::vector<int> pages = consecutive(30);
    std::shuffle(pages.begin(), pages.end(), p.random);
    std::array<int, 3> lengths{};
    std::vector<Batch> batches;
    for (const std::array<int, 3>& rows :
         {std::array{1, 65, 257}, {17, 0, 1}, {1, 200, 270}, {0, 0, 1}}) {
      Batch& batch = batches.emplace_back();
      for (size_t i = 0; i < rows.size(); ++i) {
        const auto table = std::span(pages).subspan(10 * i, 10);
        if (rows[i] > 0) batch.add(std::vector<Token>(rows[i]), lengths[i], {table, table}, i > 0);
        lengths[i] += c.causal ? rows[i] : 0;
      }
    }
    compare(p, batches, {store.out, op.out}, kCacheError);
  }
}

TEST_P(Conformance, ALongContextLargerThanABuffer) {
  AttentionProgram p(4, {2, 128});
  // The two pages that are written stand for all the earlier ones, which keeps the test quick.
  std::vector<int> pages(40, 150);
  for (size_t i = 1; i < pages.size(); i += 2) pages[i] = 7;
  pages.push_back(100);
  std::vector<Batch> batches(4);
  batches[0].add(std::vector<Token>(2 * kPageTokens), 0, {pages, pages});
  batches[1].add(std::vector<Token>(1), 40 * kPageTokens, {pages, pages});
  batches[2].add(std::vector<Token>(9), 40 * kPageTokens + 1, {pages, pages});
  batches[3].add(std::vector<Token>(1), 40 * kPageTokens + 10, {pages, pages});
  compare(p, batches, {p.attention.out}, kCacheError);
}

TEST_P(Conformance, AWindowFarIntoASequenceReadsNoEarlierPage) {
  AttentionProgram p(1, {1, 8, 8, 1}, 1);
  constexpr int kPosition = 1'000'003;
  std::vector<int> pages(pages_for(kPosition), -1);
  pages.back() = 1;
  const Floats rows = p.normal(size_t{3} * 8);
  Cut cut = whole(p.program);
  cut.outputs.push_back(p.store.out);
  std::array<Floats, 2> rotated;
  for (const int i : {0, 1}) {
    const auto segment =
        (i == 0 ? device_ : reference_)->compile(p.program, cut, {3, 1, kPosition + 3, {0, 2}}, {});
    EXPECT_LE(relative_error(p.run(*segment, kPosition, pages, rows), rows), kCacheError);
    rotated[i].resize(rows.size());
    segment->read(p.store.out, 0, rotated[i]);
  }
  EXPECT_LE(relative_error(rotated[0], rotated[1]), kCacheError);
}

TEST_P(Conformance, CopiedPagesAnswerAlikeAndStaleSlotsAreIgnored) {
  for (const GroupId group : {0, 1}) {
    AttentionProgram p(2, {2, 8, 8, group}, 100);
    const auto segment = device_->compile(p.program, whole(p.program), {64, 1, 64, {600, 600}}, {});
    p.run(*segment, 0, {0}, Floats(size_t{64} * 16, NAN));
    const Floats start = p.normal(size_t{10} * 16);
    const Floats next = p.normal(16);
    p.run(*segment, 0, {0}, start);
    segment->copy_page(group, 0, 599);
    const auto fresh = reference_->compile(p.program, whole(p.program), {}, {});
    p.run(*fresh, 0, {0}, start);
    const Floats original = p.run(*segment, 10, {0}, next);
    EXPECT_EQ(p.run(*segment, 10, {599}, next), original);
    EXPECT_LE(relative_error(original, p.run(*fresh, 10, {0}, next)), kCacheError);
  }
}

TEST_P(Conformance, GrowingTheCacheChangesNoBit) {
  // In buffers of 1 MiB, each head has three banks.
  AttentionProgram p(2, {2, 128});
  Capacity capacity{kPageTokens, 1, 256, {80}};
  const auto whole_at_once = device_->compile(p.program, whole(p.program), capacity, {});
  capacity.first_pages = {3};
  const auto growing = device_->compile(p.program, whole(p.program), capacity, {});
  std::vector<int> pages = {2};
  int position = 0;
  const auto step = [&](size_t rows) {
    const Floats in = p.normal(rows * 256);
    EXPECT_EQ(p.run(*growing, position, pages, in), p.run(*whole_at_once, position, pages, in));
    position += static_cast<int>(rows);
  };
  step(kPageTokens - 2);
  step(1);
  ASSERT_TRUE(growing->hold_pages(0, 40));
  step(1);  // a shape that has been recorded
  pages.push_back(39);
  step(kPageTokens);
  for (const int size : {80, 40, 80}) ASSERT_TRUE(growing->hold_pages(0, size));
  pages.push_back(79);
  step(1);
}

TEST_P(Conformance, AnExportedPageAnswersAlikeInAnotherSegment) {
  for (Backend* backend : {device_.get(), reference_.get()}) {
    for (const ModelShape& shape : {ModelShape{}, {.cache = WeightType::Q8_0, .window = 30}}) {
      RandomModel model(shape);
      const Program& program = model.program;
      const Capacity capacity{70, 1, 128, {600, 600}};
      const auto logits_after = [&](Segment& segment, std::span<const Token> tokens, int position,
                                    const std::vector<int>& pages) {
        Batch batch;
        batch.add(tokens, position, {pages, pages});
        batch.keep(batch.rows(RowSet::tokens) - 1, true);
        segment.run(batch, {});
        Floats logits(RandomModel::kVocabulary);
        segment.read(*program.logits, 0, logits);
        return logits;
      };
      const auto source = backend->compile(program, whole(program), capacity, {});
      const auto target = backend->compile(program, whole(program), capacity, {});
      const std::vector<int> source_pages = {1, 598};
      const std::vector<int> target_pages = {599, 0};
      logits_after(*source, model.tokens(70, RandomModel::kVocabulary), 0, source_pages);
      const MemoryNeed need = backend->measure(program, whole(program), capacity);
      for (GroupId group = 0; group < std::ssize(program.groups); ++group) {
        for (size_t i = 0; i < source_pages.size(); ++i) {
          std::vector<std::byte> bytes(need.page[group]);
          source->export_page(group, source_pages[i], bytes);
          target->import_page(group, target_pages[i], bytes);
        }
      }
      const std::vector<Token> next = {7};
      EXPECT_EQ(logits_after(*target, next, 70, target_pages),
                logits_after(*source, next, 70, source_pages));
    }
  }
}

TEST_P(Conformance, KeysAndValuesOfDifferentSizes) {
  pages_ = {10};  // with more, the smallest Vulkan device compiles every kernel again
  constexpr auto kByte = WeightType::Q8_0;
  for (const State& state : {State{2, 40, 16},
                             {1, 6, 130},
                             {2, 72, 34, 0, kByte, kByte},
                             {1, 16, 70, 0, kByte, kByte}}) {
    AttentionProgram p(4, state);
    const std::vector<int> pages = {4, 0, 9, 2, 7};
    std::vector<Batch> batches(2);
    batches[0].add(std::vector<Token>(300), 0, {pages});
    batches[1].add(std::vector<Token>(1), 300, {pages});
    compare(p, batches, {p.attention.out}, kCacheError);
  }
}

TEST_P(Conformance, PairsTurnByTheirOwnAxisWhileSlotsFollowPositions) {
  AttentionProgram p(2, {1, 16});
  p.program.rotations[0].axes = {0, 1, 2, 0, 1, 2, 0, 0};
  const std::vector<int> pages = {3, 1};
  Batch batch;
  batch.add(std::vector<Token>(100), 0, {pages});
  for (int row = 0; row < 100; ++row) batch.coordinates[row] = {5, 5 + row / 10, 5 + row % 10};
  compare(p, {&batch, 1}, {p.store.out, p.attention.out}, kCacheError);

  // The pair (1, 0) becomes the cosine and sine of its angle.
  Cut cut = whole(p.program);
  cut.outputs.push_back(p.store.out);
  const auto segment = device_->compile(p.program, cut, {100, 1, 100, {4}}, {});
  Floats queries(size_t{100} * 32);
  for (size_t i = 0; i < queries.size(); ++i) queries[i] = i % 16 < 8 ? 1 : 0;
  segment->write(p.store.queries, queries);
  for (const ValueId id : {p.store.keys, p.store.values}) segment->write(id, Floats(1600));
  segment->run(batch, {});
  Floats turned(32);
  segment->read(p.store.out, 73, turned);
  EXPECT_NEAR(turned[8], std::sin(5.0), 1e-5);
  EXPECT_NEAR(turned[9], std::sin(12 * 0.7), 1e-5);
  EXPECT_NEAR(turned[10], std::sin(8 * 0.49), 1e-5);
}

TEST_P(Conformance, TablesAndValuesLargerThanABuffer) {
  RandomProgram p;
  constexpr int kWidth = 1024;
  const Embed embed{.tokens = p.weight(WeightType::Q8_0, 2100, kWidth), .out = p.value(kWidth)};
  const Gather kept{embed.out, p.value(kWidth, RowSet::kept)};
  const Gather scored{kept.out, p.value(kWidth, RowSet::scored)};
  const Linear head{scored.out, {{{embed.tokens, p.normal(2100)}, p.value(2100, RowSet::scored)}}};
  for (const Operation& op : std::vector<Operation>{embed, kept, scored, head}) p.add(op);
  std::vector<Batch> batches(2);
  for (Batch& batch : batches) batch.add(p.tokens(300, 2100), 0, {});
  for (int row = 1; row < 300; row += 2) batches[1].keep(row, row % 100 == 99);
  compare(p, {&batches[1], 1}, {kept.out, head.parts[0].out}, kByteInputError);
  compare(p, batches, {embed.out}, kFloatError);
}

TEST_P(Conformance, ExpertsLargerThanABuffer) {
  // Several experts to a buffer of 1 MiB, and several buffers to an expert.
  for (const auto& [count, hidden] : {std::pair{40, 256}, {2, 8192}}) {
    RandomProgram p;
    const Route route{p.value(count), false, p.value(2), p.value(2)};
    const WeightId gate_and_up = p.weight(WeightType::Q8_0, hidden, 128, count);
    const Experts op{.in = p.value(128),
                     .experts = route.experts,
                     .shares = route.shares,
                     .gate = gate_and_up,
                     .up = gate_and_up,
                     .down = p.weight(WeightType::Q8_0, 16, hidden, count),
                     .out = p.value(16)};
    p.add(route);
    p.add(op);
    compare_rows(p, {count == 2 ? 1 : 20}, {op.out}, 2 * kByteInputError);
  }
}

Batch one_row_each(const std::vector<int>& positions, const std::vector<std::vector<int>>& pages) {
  Batch batch;
  for (size_t i = 0; i < positions.size(); ++i) {
    batch.add(std::vector<Token>(1), positions[i], {pages[i], pages[i]});
  }
  return batch;
}

TEST_P(Conformance, FusedNormsReadTheirInputBeforeItsMemoryIsReused) {
  for (const auto kind : {Normalizer::Kind::rms, Normalizer::Kind::layer}) {
    for (const auto& [type, width] : {std::pair{WeightType::Q8_0, 288}, {WeightType::F16, 75}}) {
      RandomProgram p;
      const Norm first{p.value(width), p.normalizer(kind, width), {}, p.value(width)};
      const Linear two_formats{first.out,
                               {{{p.weight(type, width, width)}, p.value(width)},
                                {{p.weight(WeightType::F32, 5, width)}, p.value(5)}}};
      const Norm second{two_formats.parts[0].out, p.normalizer(kind, width), {}, p.value(width)};
      const GatedLinear gated{second.out,
                              {p.weight(type, width, width)},
                              {p.weight(type, width, width)},
                              Activation::silu,
                              p.value(width)};
      for (const Operation& op : std::vector<Operation>{first, two_formats, second, gated}) {
        p.add(op);
      }
      compare_rows(p, {1, 2, 5, 20}, {two_formats.parts[1].out, gated.out},
                   type == WeightType::F16 ? kHalfInputError : kByteInputError);
    }
  }
}

TEST_P(Conformance, FusedStoresAndHeadsOfEveryShape) {
  pages_ = {10};  // the smallest Vulkan device holds few pages of a large head
  struct Case {
    int heads, kv_heads, head_size;
    WeightType cache;
  };
  for (const Case& c : {Case{8, 2, 128, WeightType::F16},
                        {3, 1, 256, WeightType::F16},
                        {2, 2, 96, WeightType::Q8_0},
                        {3, 1, 160, WeightType::Q8_0},
                        {71, 1, 7, WeightType::F16},
                        {130, 1, 4, WeightType::F16}}) {
    SCOPED_TRACE(std::to_string(c.heads) + " heads of " + std::to_string(c.head_size));
    AttentionProgram p(c.heads, {c.kv_heads, c.head_size, c.head_size, 0, c.cache, c.cache});
    auto& store = std::get<RopeStore>(p.program.instructions[0].operation);
    store.query_norm = p.normalizer(Normalizer::Kind::layer, c.head_size);
    store.key_norm = p.normalizer(Normalizer::Kind::rms, c.head_size);
    const std::vector<std::vector<int>> pages = {{5, 2, 9}, {0}, {7}};
    std::vector<Batch> batches(1);
    batches[0].add(std::vector<Token>(127), 0, {pages[0], pages[0]});
    batches[0].add(std::vector<Token>(3), 0, {pages[1], pages[1]});
    batches.push_back(one_row_each({127, 3, 0}, pages));
    batches.push_back(one_row_each({128}, pages));
    compare(p, batches, {p.attention.out}, kCacheError);
  }
}

// A row that sees only itself gives back its value as it was stored.
TEST_P(Conformance, EachCacheTypeRoundsAsTheReferenceDoes) {
  for (const WeightType cache : {WeightType::BF16, WeightType::Q4_0}) {
    SCOPED_TRACE(type_info(cache).name);
    RandomProgram p;
    constexpr int kSize = 136;
    const RopeStore store{p.value(kSize),
                          p.value(kSize),
                          p.value(kSize),
                          {},
                          {},
                          {},
                          p.state({1, kSize, kSize, 0, cache, cache}),
                          p.value(kSize)};
    const Attention op{
        .queries = store.out, .state = store.state, .window = 1, .out = p.value(kSize)};
    p.add(store);
    p.add(op);
    const std::vector<int> page = {0};
    std::array<Batch, 2> batches;
    batches[0].add(std::vector<Token>(5), 0, {page});
    batches[1].add(std::vector<Token>(1), 5, {page});
    // Vulkan does not round the product of a level and its step to a half.
    compare(p, batches, {op.out}, cache == WeightType::BF16 ? 1e-6 : 5e-4);
  }
}

TEST_P(Conformance, FusedStoresGiveTheBitsOfSeparateOnes) {
  const auto backend = GetParam().make(1, true);
  for (const WeightType cache : {WeightType::F16, WeightType::Q8_0}) {
    AttentionProgram p(2, {2, 40, 40, 0, cache, cache});
    auto& store = std::get<RopeStore>(p.program.instructions[0].operation);
    store.query_norm = p.normalizer(Normalizer::Kind::rms, 40);
    store.key_norm = p.normalizer(Normalizer::Kind::layer, 40);
    constexpr int kRows = 9;
    const auto segment = backend->compile(p.program, whole(p.program), {kRows, 1, kRows, {2}}, {});
    const Floats rows = p.normal(size_t{80} * kRows);
    Floats one_by_one;
    for (int row = 0; row < kRows; ++row) {
      const auto own = std::span(rows).subspan(size_t{80} * row, 80);
      const Floats result = p.run(*segment, row, {1}, {own.begin(), own.end()});
      one_by_one.insert(one_by_one.end(), result.begin(), result.end());
    }
    EXPECT_EQ(p.run(*segment, 0, {0}, rows), one_by_one) << type_info(cache).name;
  }
}

TEST_P(Conformance, EncoderRowsSeeEachOtherWhenEachIsLargerThanHalfABuffer) {
  AttentionProgram p(64, {1, 128});
  std::get<Attention>(p.program.instructions[1].operation).causal = false;
  const std::vector<int> page = {0};
  Batch batch;
  batch.add(std::vector<Token>(3), 0, {page});
  compare(p, {&batch, 1}, {p.attention.out}, kCacheError);
}

TEST_P(Conformance, EachOfThreeGroupsHasItsOwnPageTable) {
  RandomProgram p;
  p.program.group_for({.window = 100});
  p.program.group_for({.window = 70});
  std::vector<ValueId> outputs;
  for (const GroupId group : {2, 0, 1}) {
    const RopeStore store{p.value(8), p.value(8), p.value(8), {}, {}, {}, p.state({1, 8, 8, group}),
                          p.value(8)};
    outputs.push_back(p.value(8));
    p.add(store);
    p.add(Attention{store.out, store.state, 1, 0, true, p.program.groups[group].window,
                    outputs.back()});
  }
  // The second sequence starts with pages of the first, but with other ones in each group.
  const std::vector<std::vector<int>> first = {{0, 1, 2}, {0, 1, 2}, {0, 1, 2}};
  const std::vector<std::vector<int>> second = {{0, 0, 3}, {0, 1, 4}, {1, 0, 5}};
  std::vector<Batch> batches(3);
  batches[0].add(std::vector<Token>(128), 0, {first[0], first[1], first[2]});
  for (const int rows : {1, 2}) {
    batches[rows].add(std::vector<Token>(rows), 127 + rows, {first[0], first[1], first[2]});
    batches[rows].add(std::vector<Token>(rows), 127 + rows, {second[0], second[1], second[2]});
  }
  compare(p, batches, outputs, kCacheError);
}

TEST_P(Conformance, BestLogitsAreAllThoseAboveSomeThreshold) {
  // The widest makes each row a slab of its own on the smallest Vulkan device.
  for (const int width : {1, 50, 1025, 130001}) {
    RandomProgram p;
    const Gather op{p.value(width, RowSet::kept), p.value(width, RowSet::scored)};
    p.add(op);
    p.program.logits = op.out;
    const auto segment = device_->compile(p.program, whole(p.program), {4, 4}, {});
    Batch batch = rows_of_one_sequence(4);
    for (int row = 0; row < 4; ++row) batch.keep(row, true);
    // Normal; ties between the two zeros; all equal; and a NaN.
    Floats logits = p.normal(size_t{4} * width);
    for (int i = 0; i < width; ++i) {
      logits[width + i] = i % 7 != 0 || i > 1000 ? -1 - std::abs(logits[i])
                          : i % 2 == 0           ? 0.0F
                                                 : -0.0F;
      logits[2 * width + i] = -INFINITY;
    }
    logits.back() = NAN;
    segment->write(op.in, logits);
    segment->run(batch, {});
    if (GetParam().is_cpu) {
      EXPECT_TRUE(segment->best_logits(0).empty());
      continue;
    }
    for (const int row : {0, 1}) {
      const auto best = segment->best_logits(row);
      ASSERT_GE(std::ssize(best), std::min(width, kBestLogits));
      const auto all = std::span(logits).subspan(static_cast<size_t>(row) * width, width);
      std::set<Token> tokens;
      float least = INFINITY;
      for (const auto& [token, logit] : best) {
        EXPECT_EQ(logit, all[token]);
        tokens.insert(token);
        least = std::min(least, logit);
      }
      EXPECT_EQ(tokens.size(), best.size());
      EXPECT_EQ(std::count_if(all.begin(), all.end(), [&](float x) { return x >= least; }),
                best.size());
    }
    EXPECT_EQ(segment->best_logits(2).size(), width <= 50 ? width : 0);
    EXPECT_TRUE(segment->best_logits(3).empty());
  }
}

TEST_P(Conformance, EachInstructionIsTimed) {
  AttentionProgram p(2, {2, 8});
  const auto segment = device_->compile(p.program, whole(p.program), {1, 1, 1, {1, 1}}, {});
  const std::vector<int> page = {0};
  Batch batch;
  batch.add(std::vector<Token>(1), 0, {page, page});
  for (int run = 0; run < 2; ++run) {
    for (const ValueId id : whole(p.program).inputs) segment->write(id, p.normal(16));
    std::array<double, 2> seconds{};
    segment->run(batch, seconds);
    for (const double time : seconds) EXPECT_GT(time, 0);
  }
}

TEST_P(Conformance, ANanReachesOnlyTheRowsThatSeeIt) {
  for (const WeightType cache : {WeightType::F16, WeightType::Q8_0, WeightType::Q4_0}) {
    RandomProgram p;
    const RopeStore store{
        p.value(8), p.value(8), p.value(8), {}, {}, {}, p.state({1, 8, 8, 0, cache, cache}),
        p.value(8)};
    const Attention op{.queries = store.out, .state = store.state, .out = p.value(8)};
    p.add(store);
    p.add(op);
    p.program.hidden = op.out;
    const auto segment = device_->compile(p.program, whole(p.program), {4, 4, 4, {1, 1}}, {});
    const std::vector<int> page = {0};
    Batch batch;
    batch.add(std::vector<Token>(4), 0, {page, page});
    Floats rows = p.normal(32);
    segment->write(store.queries, rows);
    segment->write(store.keys, rows);
    rows[9] = INFINITY;
    rows[16] = NAN;
    segment->write(store.values, rows);
    segment->run(batch, {});
    segment->read(op.out, 0, rows);
    for (int i = 0; i < 32; ++i) EXPECT_EQ(std::isfinite(rows[i]), i < 16) << i;
  }
}

constexpr std::array<ModelShape, 5> kModels = {{
    {.type = WeightType::F16},
    {.type = WeightType::Q4_K, .width = 256},
    {.type = WeightType::Q8_0, .cache = WeightType::Q8_0, .window = 100},
    {.type = WeightType::Q5_1, .experts = 5},
    {.type = WeightType::BF16, .causal = false},
}};

TEST_P(Conformance, WholeModels) {
  for (ModelShape shape : kModels) {
    shape.type = WeightType::F32;  // errors of byte inputs grow from layer to layer
    shape.width = 32;
    RandomModel model(shape);
    const auto tokens = model.tokens(150, RandomModel::kVocabulary);
    EXPECT_LT(relative_error(logits_alone(model.program, *device_, tokens),
                             logits_alone(model.program, *reference_, tokens)),
              kCacheError);
  }
}

TEST_P(Conformance, LogitsDoNotDependOnChunksNeighboursStalePagesOrThreads) {
  for (const ModelShape& shape : kModels) {
    RandomModel model(shape);
    // Attention's spans are 256 long. A software GPU is too slow for more than two.
    const int length = GetParam().is_cpu ? 600 : 280;
    const auto tokens = model.tokens(length, RandomModel::kVocabulary);
    const Floats alone = logits_alone(model.program, *GetParam().make(2, true), tokens);
    for (const int threads : GetParam().is_cpu ? std::vector{1, 3} : std::vector{1}) {
      const auto backend = GetParam().make(threads, true);
      const auto segment =
          backend->compile(model.program, whole(model.program), {700, 700, length, {12, 12}}, {});
      const std::vector<int> pages = consecutive(10);
      const std::vector<int> other_pages = {11, 10};
      Batch batch;
      batch.add(model.tokens(length, RandomModel::kVocabulary), 0, {pages, pages});
      segment->run(batch, {});

      Floats logits(alone.size());
      for (int done = 0; done < length;) {
        const int wish = std::array{1, 1, 2, 5, 37, 130}.at(model.between(0, 5));
        const int rows = shape.causal ? std::min(wish, length - done) : length;
        batch.clear();
        if (model.between(0, 1) == 0) {
          batch.add(model.tokens(model.between(1, 90), RandomModel::kVocabulary), 0,
                    {other_pages, other_pages});
        }
        const int first = batch.add(std::span(tokens).subspan(done, rows), done, {pages, pages});
        for (int row = 0; row < rows; ++row) batch.keep(first + row, true);
        segment->run(batch, {});
        constexpr size_t kWidth = RandomModel::kVocabulary;
        segment->read(*model.program.logits, 0,
                      std::span(logits).subspan(done * kWidth, rows * kWidth));
        done += rows;
      }
      EXPECT_TRUE(logits == alone) << type_info(shape.type).name << ", threads " << threads;
    }
  }
}

#ifdef SURI_WITH_VULKAN
template <VulkanSetup Setup>
std::unique_ptr<Backend> make_vulkan(int /*threads*/, bool deterministic) {
  return vulkan_backend(Setup, deterministic);
}
#endif

/// Null if this processor lacks the instructions.
template <size_t Set>
std::unique_ptr<Backend> make_cpu(int threads, bool /*deterministic*/) {
  const std::string name = kCpuKernels[Set];
  if (!has_cpu_kernels(name)) return nullptr;
  return make_cpu_backend({.threads = threads, .kernels = name, .mmap = name != "portable"});
}

constexpr std::array kDevices = {
    Device{"portable", make_cpu<0>},
#if defined(__x86_64__)
    Device{"cpu_avx2", make_cpu<1>},
    Device{"cpu_avx_vnni", make_cpu<2>},
    Device{"cpu_avx512", make_cpu<3>},
    Device{.name = "cpu_avx512_bf16", .make = make_cpu<4>, .rounds_to_brain_floats = true},
#elif defined(__aarch64__)
    Device{"cpu_neon", make_cpu<1>},
    Device{"cpu_i8mm", make_cpu<2>},
#endif
#ifdef SURI_WITH_VULKAN
    Device{"vulkan", make_vulkan<VulkanSetup::as_it_is>, false},
    Device{"vulkan_small", make_vulkan<VulkanSetup::small>, false},
    Device{"vulkan_baseline", make_vulkan<VulkanSetup::baseline>, false},
    Device{"vulkan_gpu_tuning", make_vulkan<VulkanSetup::gpu_tuning>, false},
#endif
};

INSTANTIATE_TEST_SUITE_P(Devices, Conformance, ::testing::ValuesIn(kDevices), device_name);
#ifdef SURI_WITH_CUDA
INSTANTIATE_TEST_SUITE_P(Cuda, Conformance, ::testing::ValuesIn(kCudaDevices), device_name);
#endif

}  // namespace
}  // namespace suri::testing
