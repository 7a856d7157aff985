// Conformance of attention and its pages.

#include "backends/conformance.h"
#include "quant/half.h"

namespace suri::testing {
namespace {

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

Batch one_row_each(const std::vector<int>& positions, const std::vector<std::vector<int>>& pages) {
  Batch batch;
  for (size_t i = 0; i < positions.size(); ++i) {
    batch.add(std::vector<Token>(1), positions[i], {pages[i], pages[i]});
  }
  return batch;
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

}  // namespace
}  // namespace suri::testing
