// Every back end against the reference, on what the newer families of models add to a layer.

#include "backends/conformance.h"

namespace suri::testing {
namespace {

TEST_P(Conformance, LinearWithFourParts) {
  RandomProgram p;
  const Norm norm{p.value(256), p.normalizer(Normalizer::Kind::rms, 256), {}, p.value(256)};
  Linear op{.in = norm.out};
  for (const auto& [type, rows] : {std::pair{WeightType::Q4_K, 70},
                                   {WeightType::Q4_K, 33},
                                   {WeightType::F32, 5},
                                   {WeightType::Q4_K, 6}}) {
    op.parts.push_back({{p.weight(type, rows, 256)}, p.value(rows)});
  }
  p.add(norm);
  p.add(op);
  compare_rows(p, {1, 3, 40}, operands(op).outputs, kByteInputError);
}

TEST_P(Conformance, WeightsThatArePickedRowsOfLargerOnes) {
  RandomProgram p;
  const auto picked = [&](int count, const std::vector<int>& rows) {
    const WeightId id = p.weight(WeightType::Q8_0, 200, 64, count);
    Weight& weight = p.program.weights[id];
    weight.stored_rows = std::exchange(weight.rows, static_cast<int>(rows.size()));
    weight.picked_rows = rows;
    return id;
  };
  std::vector<int> scattered = consecutive(200);
  std::shuffle(scattered.begin(), scattered.end(), p.random);
  scattered.resize(75);
  const Linear linear{p.value(64), {{{picked(1, scattered)}, p.value(75)}}};
  const Route route{p.value(3), true, p.value(2), p.value(2)};
  const Experts experts{.in = linear.in,
                        .experts = route.experts,
                        .shares = route.shares,
                        .gate = picked(3, consecutive(96)),
                        .up = picked(3, consecutive(96, 100)),
                        .down = p.weight(WeightType::F32, 9, 96, 3),
                        .out = p.value(9)};
  for (const Operation& op : std::vector<Operation>{linear, route, experts}) p.add(op);
  compare_rows(p, {1, 20}, {linear.parts[0].out, experts.out}, kByteInputError);
}

TEST_P(Conformance, AMatrixForEachHead) {
  for (const auto& [type, rows, columns] : {std::tuple{WeightType::F32, 21, 13},
                                            {WeightType::Q8_0, 128, 96},
                                            {WeightType::Q4_K, 40, 256},
                                            {WeightType::F16, 64, 32}}) {
    SCOPED_TRACE(type_info(type).name);
    RandomProgram p;
    const HeadLinear op{p.value(5 * columns), p.scaled_weight(type, rows, columns, 5),
                        p.value(5 * rows)};
    p.add(op);
    compare_rows(p, {1, 3, type == WeightType::F32 ? 259 : 35}, {op.out},
                 type == WeightType::F16 ? kHalfInputError : tolerance_for(type_info(type)));
  }
}

TEST_P(Conformance, NormsInGroupsAndWithAScale) {
  for (const auto& [groups, size] : {std::pair{1, 70}, {3, 7}, {8, 128}}) {
    for (const auto kind : {Normalizer::Kind::rms, Normalizer::Kind::layer}) {
      RandomProgram p;
      const int width = groups * size;
      const Norm op{
          p.value(width), p.normalizer(kind, width), p.value(width), p.value(width), groups, 0.3F};
      // This one is not for a product to fuse as if it were plain.
      const Norm feeding{op.in, p.normalizer(kind, width), {}, p.value(width), groups, 2};
      const Linear linear{feeding.out, {{{p.weight(WeightType::F32, 9, width)}, p.value(9)}}};
      for (const Operation& one : std::vector<Operation>{op, feeding, linear}) p.add(one);
      compare_rows(p, {1, 11}, {op.out, linear.parts[0].out}, kFloatError);
    }
  }
}

TEST_P(Conformance, GatesAndJoins) {
  for (const int width : {3, 129, 1536}) {
    RandomProgram p;
    const Gate each{p.value(width), p.value(width), 0, Activation::sigmoid, {}, p.value(width)};
    const Gate part{each.in, p.value(3 * width), width, Activation::none, {}, p.value(width)};
    const Gate one{each.in, p.value(1), 0, Activation::silu, p.value(width), p.value(width)};
    const Join whole{each.in, p.value(5), 1, p.value(width + 5)};
    const Join by_head{p.value(12), each.in, 3, p.value(width + 12)};
    for (const Operation& op : std::vector<Operation>{each, part, one, whole, by_head}) p.add(op);
    compare_rows(p, {1, 9}, {each.out, part.out, one.out, whole.out, by_head.out}, kFloatError);
  }
}

TEST_P(Conformance, RoutingBySigmoidWithBiasesAndGroups) {
  for (const auto& [count, groups, used_groups] : {std::tuple{13, 1, 1}, {12, 6, 3}, {256, 8, 3}}) {
    for (const bool sigmoid : {false, true}) {
      RandomProgram p;
      const Route op{p.value(count), sigmoid,    p.value(4),
                     p.value(4),     sigmoid,    p.normal(count, sigmoid ? 0.3F : 0.05F),
                     groups,         used_groups};
      p.add(op);
      compare_rows(p, {1, 10}, {op.experts, op.shares}, kFloatError);
    }
  }
}

TEST_P(Conformance, RoutingChoosesDistinctExpertsAmongNans) {
  RandomProgram p;
  const Route op{p.value(12), true, p.value(4), p.value(4), true, p.normal(12), 3, 2};
  p.add(op);
  p.program.hidden = op.experts;
  const auto segment = device_->compile(p.program, whole(p.program), {.rows = 2}, {});
  Floats scores(24, NAN);
  scores[17] = 1;
  segment->write(op.scores, scores);
  segment->run(rows_of_one_sequence(2), {});
  Floats experts(4);
  for (const int row : {0, 1}) {
    segment->read(op.experts, row, experts);
    std::sort(experts.begin(), experts.end());
    EXPECT_EQ(std::adjacent_find(experts.begin(), experts.end()), experts.end());
    EXPECT_TRUE(experts.front() >= 0 && experts.back() < 12);
  }
}

TEST_P(Conformance, ExpertsWithBiasesOrWithoutAGate) {
  for (const WeightType type : {WeightType::F32, WeightType::MXFP4}) {
    for (const bool gated : {true, false}) {
      RandomProgram p;
      const int hidden = round_up(19, type_info(type).block_values);
      const Route route{p.value(5), true, p.value(2), p.value(2)};
      Experts op{.in = p.value(64),
                 .experts = route.experts,
                 .shares = route.shares,
                 .up = p.weight(type, hidden, 64, 5),
                 .down = p.weight(type, 37, hidden, 5),
                 .activation = Activation::relu_squared,
                 .scale = 2.5F,
                 .out = p.value(37)};
      if (gated) {
        op.gate = p.weight(type, hidden, 64, 5);
        op.activation = Activation::clamped_silu;
        // Large enough to reach the limits.
        op.gate_bias = p.normal(size_t{5} * hidden, 6);
        op.up_bias = p.normal(size_t{5} * hidden, 6);
        op.down_bias = p.normal(size_t{5} * 37, 6);
      }
      p.add(route);
      p.add(op);
      compare_rows(p, {1, 3, 40}, {op.out}, tolerance_for(type_info(type)));
    }
  }
}

/// A prompt that crosses a span beside a short one, then a row of each, then a few more.
std::vector<Batch> prompt_and_replies(const std::vector<int>& pages, int length,
                                      bool causal = true) {
  const auto other = std::span(pages).last(1);
  const int resumed = causal ? 1 : 0;
  std::vector<Batch> batches(3);
  batches[0].add(std::vector<Token>(length), 0, {pages});
  batches[0].add(std::vector<Token>(3), 0, {other});
  batches[1].add(std::vector<Token>(1), resumed * 3, {other});
  batches[1].add(std::vector<Token>(1), resumed * length, {pages});
  batches[2].add(std::vector<Token>(5), resumed * (length + 1), {pages});
  return batches;
}

TEST_P(Conformance, AttentionWithSinksValueNormsAndGrowingQueries) {
  for (const int window : {0, 40}) {
    AttentionProgram p(6, {2, 24}, window);
    auto& store = std::get<RopeStore>(p.program.instructions[0].operation);
    store.value_norm = p.normalizer(Normalizer::Kind::rms, 24);
    store.growth = 0.4F;
    store.growth_period = 90;
    std::get<Attention>(p.program.instructions[1].operation).sinks = {-200, -1, 0, 2, 5, 200};
    const std::vector<int> pages = {4, 0, 9, 2, 7, 5};
    compare(p, prompt_and_replies(pages, 270), {p.attention.out}, kCacheError);
  }
}

TEST_P(Conformance, AttentionBothWaysWithAWindowOrADistanceBias) {
  for (const int window : {0, 1, 70}) {
    AttentionProgram p(4, {2, 16}, window);
    auto& op = std::get<Attention>(p.program.instructions[1].operation);
    op.causal = false;
    if (window == 0) op.distance_bias = p.normal(size_t{4} * (2 * 50 + 1));
    const std::vector<int> pages = {4, 0, 9, 2, 7, 5};
    compare(p, prompt_and_replies(pages, 270, false), {op.out}, kCacheError);
  }
}

TEST_P(Conformance, AttentionWithTheLargestHeads) {
  pages_ = {3};
  constexpr auto kByte = WeightType::Q8_0;
  // Gemma 4's global layers, and latent attention.
  for (const State& state : {State{2, 512}, {1, 576, 512}, {1, 576, 512, 0, kByte, kByte}}) {
    SCOPED_TRACE(state.key_size);
    AttentionProgram p(state.heads == 1 ? 5 : 4, state);
    p.program.rotations[0].frequencies.resize(state.heads == 1 ? 32 : 256);
    auto& store = std::get<RopeStore>(p.program.instructions[0].operation);
    if (state.heads > 1)
      store.query_norm = store.key_norm = store.value_norm =
          p.normalizer(Normalizer::Kind::rms, 512);
    const std::vector<int> pages = {2, 0, 1};
    compare(p, prompt_and_replies(pages, 66), {p.attention.out}, kCacheError);
  }
}

TEST_P(Conformance, AttentionOfKeptRowsOverAnEarlierLayersState) {
  pages_ = {10};  // with more, the smallest Vulkan device compiles every kernel again
  for (const int window : {0, 40}) {
    // 300 rows of this width are more than one slab on the smallest Vulkan device.
    constexpr int kHeads = 8;
    constexpr int kWidth = kHeads * 32;
    AttentionProgram p(kHeads, {2, 32}, window);
    const Gather kept{p.attention.out, p.value(kWidth, RowSet::kept)};
    const Rotate rotate{kept.out, 32, p.normalizer(Normalizer::Kind::rms, 32), 0,
                        p.value(kWidth, RowSet::kept)};
    Attention later = p.attention;
    later.queries = rotate.out;
    later.out = p.value(kWidth, RowSet::kept);
    const Rotate of_all{p.attention.out, 32, {}, 0, p.value(kWidth)};
    for (const Operation& op : std::vector<Operation>{kept, rotate, later, of_all}) p.add(op);
    const std::vector<int> pages = {4, 0, 9, 2, 7, 5};
    std::vector<Batch> batches = prompt_and_replies(pages, 297);
    for (int row = 0; row < 300; ++row) {
      if (row % 100 == 7 || row > 150) batches[0].keep(row, false);
    }
    batches[1].keep(1, false);
    compare(p, std::span(batches).first(2), {rotate.out, later.out, of_all.out}, kCacheError);
    // A part of a prompt keeps no row at all.
    batches[0].kept.clear();
    compare(p, std::span(batches).first(1), {of_all.out}, kCacheError);
  }
}

}  // namespace
}  // namespace suri::testing
