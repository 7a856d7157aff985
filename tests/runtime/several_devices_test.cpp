// A model over the CPU and three simulated GPUs.

#include <gmock/gmock.h>

#include <array>
#include <deque>
#include <utility>

#include "runtime/dealing.h"
#include "runtime/device_choice.h"
#include "runtime/fake_device.h"
#include "suri/error.h"

namespace suri::testing {
namespace {

using ::testing::AnyOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class SeveralDevices : public ::testing::Test {
 protected:
  static constexpr int kLayers = 10;
  static constexpr int kTokens = 80;

  /// Gives `gpu` just the memory that the last `layers` take, the output's included.
  void size_for(FakeDevice& gpu, int layers) {
    PlanRequest stated = request_;
    stated.gpu_layers = layers;
    const uint64_t bytes =
        plan_deployment(programs_, {&cpu_, &gpu}, stated).memory.devices[0].bytes;
    constexpr uint64_t kReserve = 256 << 20;
    gpu.free = (bytes + kReserve) * 10 / 9 + 16;  // a tenth is left alone
  }

  /// Of every position, from a prompt that crosses a page and then from one token at a time.
  Floats logits_in_steps(Runner& runner) {
    const std::vector<int> pages = {1, 0};
    Floats logits(size_t{kTokens} * RandomModel::kVocabulary);
    for (int first = 0; first < kTokens;) {
      const int rows = first < 70 ? 14 : 1;
      Batch batch;
      batch.add(std::span(tokens_).subspan(first, rows), first, {pages, pages});
      for (int row = 0; row < rows; ++row) batch.keep(row, true);
      runner.run(batch);
      runner.wait();
      runner.read(*program_.logits, 0,
                  std::span(logits).subspan(first * RandomModel::kVocabulary,
                                            rows * RandomModel::kVocabulary));
      first += rows;
    }
    return logits;
  }
  Floats logits_on_one() { return logits_alone(program_, *make_cpu_backend({}), tokens_); }

  /// The index of the instruction called `name` in a layer.
  size_t index_of(const std::string& name, int layer) const {
    size_t i = 0;
    while (program_.instructions.at(i).name != name || program_.instructions[i].layer != layer) ++i;
    return i;
  }

  RandomModel model_{{.width = 128, .window = 9, .experts = 4, .layers = kLayers}};
  Program& program_ = model_.program;
  const std::array<const Program*, 1> programs_ = {&program_};
  const std::vector<Token> tokens_ = model_.tokens(kTokens, RandomModel::kVocabulary);
  FakeDevice cpu_{"cpu", true};
  FakeDevice small_{"small", false};
  FakeDevice large_{"large", false};
  FakeDevice integrated_{"integrated", true};
  const Devices devices_ = {&cpu_, &small_, &large_, &integrated_};
  PlanRequest request_{.context = 256, .parallel = 32};
};

TEST_F(SeveralDevices, AModelThatFitsNoneOfThemGivesTheLogitsOfOne) {
  size_for(small_, 3);
  size_for(large_, 7);
  size_for(integrated_, 5);
  const Deployment deployment = load_deployment(programs_, devices_, request_, {});
  EXPECT_EQ(deployment.memory.device, "small + large + integrated");
  // How many layers take the room of six and the output depends on the kernels' padding.
  EXPECT_THAT(deployment.split.layers, AnyOf(ElementsAre(3, 5, 3), ElementsAre(3, 6, 2)));
  for (const DevicePlan& device : std::span(deployment.memory.devices).first(3)) {
    EXPECT_LE(device.bytes + (256 << 20), device.free_bytes) << device.name;
  }
  EXPECT_TRUE(logits_in_steps(*deployment.parts[0].runner) == logits_on_one());
}

TEST_F(SeveralDevices, AnySplitGivesTheLogitsOfOne) {
  const Floats expected = logits_on_one();
  int shared = 0;
  for (int round = 0; round < 12; ++round) {
    const Split split{{model_.between(0, 4), model_.between(0, 4), model_.between(0, 4)},
                      model_.between(0, kLayers)};
    large_.lacks = [&](const Operation& op) {
      return round % 3 == 0 && std::holds_alternative<Attention>(op);
    };
    const Placement placement = place_split(program_, devices_, split);
    Capacity capacity = plan_for(program_, request_, request_.context, {}).capacity;
    capacity.shares_workspace = can_share_workspaces(program_, placement);
    shared += capacity.shares_workspace ? 1 : 0;
    Runner runner(program_, placement, capacity, {}, nullptr);
    EXPECT_TRUE(logits_in_steps(runner) == expected) << round;
  }
  EXPECT_GT(shared, 0);
}

TEST_F(SeveralDevices, EachOneIsProbed) {
  size_for(small_, 3);
  size_for(large_, 6);
  integrated_.spoil = [](Program& program) {
    program.rotations[0].pairing = Rotation::Pairing::adjacent;
  };
  EXPECT_THAT([&] { load_deployment(programs_, devices_, request_, {}); },
              ThrowsMessage<Error>(HasSubstr("integrated computes rope_store")));
}

TEST_F(SeveralDevices, LayersThatShareAStateStayTogether) {
  const size_t store = index_of("rope_store", 3);
  const size_t reader = index_of("attention", 6);
  std::get<Attention>(program_.instructions[reader].operation).state =
      std::get<RopeStore>(program_.instructions[store].operation).state;
  const std::vector<size_t> points = cut_points(program_);
  EXPECT_EQ(*(std::find(points.begin(), points.end(), store) + 1), reader + 1);

  // Alone, the layers would be divided as 8 to the output, 5 to 7, and 2 to 4.
  const Placement placement = place_split(program_, devices_, {{3, 3, 3}});
  ASSERT_EQ(placement.size(), 4);
  EXPECT_EQ(placement[1].backend, &integrated_);
  EXPECT_EQ(placement[1].cut.end, reader + 1);
  Runner runner(program_, placement, plan_for(program_, request_, request_.context, {}).capacity,
                {}, nullptr);
  EXPECT_TRUE(logits_in_steps(runner) == logits_on_one());
}

TEST_F(SeveralDevices, LayersThatEachWriteOverOneStateMayBeParted) {
  const Program encoder = large_model({.layers = 6, .causal = false});
  EXPECT_EQ(place_split(encoder, devices_, {{3, 2, 2}}).size(), 4);
}

TEST_F(SeveralDevices, OneIsWaitedForOnlyWhenItsRowsAreNeeded) {
  // The second cut ends with the gather of the kept rows.
  const size_t end = program_.instructions.size();
  const size_t first = index_of("rope_store", 5);
  const size_t second = index_of("gather", -1) + 1;
  Runner runner(program_,
                {{&small_, Cut::of(program_, 0, first)},
                 {&large_, Cut::of(program_, first, second)},
                 {&integrated_, Cut::of(program_, second, end)}},
                plan_for(program_, request_, request_.context, {}).capacity, {}, nullptr);
  const auto waits = [&] {
    return std::array{std::exchange(small_.waits, 0), std::exchange(large_.waits, 0),
                      std::exchange(integrated_.waits, 0)};
  };
  const std::vector<int> page = {0};
  Batch batch;
  batch.add(std::span(tokens_).first(5), 0, {page, page});
  runner.run(batch);
  EXPECT_THAT(waits(), ElementsAre(1, 0, 0));
  runner.wait();
  EXPECT_THAT(waits(), ElementsAre(0, 1, 1));

  batch.keep(4, true);
  runner.run(batch);
  EXPECT_THAT(waits(), ElementsAre(1, 1, 0));
  runner.wait();
  EXPECT_THAT(waits(), ElementsAre(0, 0, 1));
}

TEST_F(SeveralDevices, CardsAreFilledEvenlyAndThenTakeLongStepsInPieces) {
  constexpr uint64_t kGiB = 1 << 30;
  const Program model = large_model({});
  const std::array programs = {&model};
  const Devices cards = {&cpu_, &large_, &small_};
  large_.free = 4 * kGiB;
  small_.free = 3 * kGiB;
  request_ = {.context = 1 << 17, .may_shrink = true};
  EXPECT_FALSE(gpus_hold_all(programs, {&cpu_, &large_}, request_));
  EXPECT_TRUE(gpus_hold_all(programs, cards, request_));
  const Deployment deployment = plan_deployment(programs, cards, request_);
  EXPECT_THAT(deployment.split.layers, ElementsAre(19, 14));
  // Filling the first card with layers would leave it room for only 4,096 tokens.
  EXPECT_GT(deployment.memory.context, 8192);
  const Plan& plan = deployment.parts[0].plan;
  EXPECT_EQ(plan.batch_tokens, 2048);
  EXPECT_EQ(plan.segment_capacity().rows, 512);

  large_.free = 40 * kGiB;
  EXPECT_EQ(plan_deployment(programs, {&cpu_, &large_}, request_).parts[0].plan.piece_rows, 0);
}

TEST_F(SeveralDevices, BothEndsPayForWhatGoesToAnotherRank) {
  FakeRemoteDevice remote("remote", false);
  request_.ranks.remote[&remote] = {};
  request_.gpu_layers = 4;
  const auto local = plan_deployment(programs_, {&cpu_, &large_}, request_).memory.devices;
  const auto distant = plan_deployment(programs_, {&cpu_, &remote}, request_).memory.devices;
  EXPECT_GT(distant.at(0).bytes, local.at(0).bytes);
  EXPECT_EQ(distant.at(1).bytes - local.at(1).bytes, distant.at(0).bytes - local.at(0).bytes);
}

TEST_F(SeveralDevices, OnlyTheWrongOneIsLeft) {
  small_.spoil = [](Program& program) {
    program.rotations[0].pairing = Rotation::Pairing::adjacent;
  };
  request_.shares = {{&small_, 1}, {&large_, 1}};
  const Deployment deployment =
      load_deployment(programs_, {&cpu_, &small_, &large_}, request_, {.may_leave_gpu = true});
  EXPECT_EQ(deployment.memory.device, "large");
}

TEST_F(SeveralDevices, AllWorkAtOnceOnPiecesOfAStepOrOnSeveralSteps) {
  const Placement placement = place_split(program_, devices_, {{4, 4, 3}});
  const std::vector<std::vector<int>> pages = {{0}, {1}, {2}};
  for (const int steps : {1, 3}) {
    Runner runner(program_, placement, {10, 32, 256, {3, 3}}, {}, nullptr, true);
    ASSERT_EQ(runner.steps_at_once(), 3);
    // The first device's third run, the next one's second and the last one's first wait to meet.
    std::mutex mutex;
    std::condition_variable arrived;
    int present = 0;
    int meetings = 0;
    int turn = 0;
    for (FakeDevice* device : {&small_, &large_, &integrated_}) {
      device->on_run = [&, runs_left = ++turn]() mutable {
        if (--runs_left != 0) return;
        std::unique_lock lock(mutex);
        ++present;
        arrived.notify_all();
        if (arrived.wait_for(lock, std::chrono::seconds(30), [&] { return present == 3; }))
          ++meetings;
      };
    }
    for (int step = 0; step < steps; ++step) {
      Batch batch;
      batch.add(std::span(tokens_).first(30 / steps), 0, {pages[step], pages[step]});
      runner.run(batch);
    }
    for (int step = 0; step < steps; ++step) runner.wait();
    EXPECT_EQ(meetings, 3) << steps;
  }
}

TEST_F(SeveralDevices, AFaultInAPipelineReachesItsStepAndAllLaterOnes) {
  Runner runner(program_, place_split(program_, devices_, {{4, 4, 3}}), {10, 32, 256, {3, 3}}, {},
                nullptr, true);
  integrated_.on_run = [runs = 0]() mutable {
    if (++runs == 2) fail("it has fallen off the bus");
  };
  for (const std::vector<int>& page : {std::vector{0}, {1}, {2}}) {
    Batch batch;
    batch.add(std::span(tokens_).first(5), 0, {page, page});
    runner.run(batch);
  }
  runner.wait();
  EXPECT_THAT([&] { runner.wait(); }, ThrowsMessage<Error>(HasSubstr("fallen off")));
  EXPECT_THAT([&] { runner.wait(); }, ThrowsMessage<Error>(HasSubstr("fallen off")));
}

/// Layers with all that a piece must carry: n-grams, pictures, a window and a recurrent state.
class StepsInPieces : public ::testing::Test {
 protected:
  static constexpr int kLongestSpan = 6;
  static constexpr int kSequences = 3;
  static constexpr int kMostRows = 40;  // of a sequence in a step

  StepsInPieces() {
    const std::vector<Instruction> plain = std::exchange(program_.instructions, {});
    Embed embed = std::get<Embed>(plain.front().operation);
    const ValueId first_input = std::exchange(embed.out, model_.value(kWidth));
    embed.ngrams = Ngrams{{{4, 0, RandomModel::kVocabulary}}, {3, 1009, 77, 5}, 0};
    model_.add(embed, "embed");
    const Overlay overlay{embed.out, model_.value(kWidth), true, model_.value(kWidth)};
    program_.fed = program_.pictures = {overlay.pictures};
    model_.add(overlay, "overlay");
    Convolution convolution = model_.convolution(overlay.out, 4, true);
    convolution.out = first_input;
    model_.add(convolution, "convolution", 0);
    for (Instruction instruction : std::span(plain).subspan(1)) {
      if (auto* attention = std::get_if<Attention>(&instruction.operation)) {
        attention->spans = Attention::Spans::look_ahead;
      }
      program_.instructions.push_back(std::move(instruction));
    }
  }

  /// Each sequence goes on, and saves a snapshot in its second page on the way.
  Batch next_step() {
    Batch batch;
    for (int sequence = 0; sequence < kSequences; ++sequence) {
      const int rows = model_.between(1, kMostRows);
      const int first = std::exchange(lengths_[sequence], lengths_[sequence] + rows);
      const std::vector<int>& pages = tables_.emplace_back(consecutive(2, 2 * sequence));
      std::vector<int>& snapshots = tables_.emplace_back(rows + 1, kNoPage);
      snapshots[model_.between(1, rows)] = pages[1];
      snapshots.back() = pages[0];
      if (first > 0) snapshots.front() = pages[sequence % 2];
      PageTables tables(program_.groups.size(), pages);
      tables.back() = snapshots;
      const int row = batch.add(model_.tokens(rows, RandomModel::kVocabulary), first, tables);
      batch.sequences.back().earlier = {7, 8, 9};
      const int span = model_.between(1, std::min(rows, kLongestSpan));
      const int offset = model_.between(0, rows - span);
      std::fill_n(&batch.spans[row + offset], span, Visible{first + offset, first + offset + span});
      for (int i = model_.between(0, rows - 1); i < rows; i += 3) batch.keep(row + i, i % 2 == 0);
    }
    batch.fed = {model_.normal(batch.tokens.size() * kWidth)};
    return batch;
  }

  Floats results(Runner& runner, const Batch& batch) const {
    runner.run(batch);
    runner.wait();
    const size_t hidden = batch.kept.size() * kWidth;
    Floats rows(hidden + batch.scored.size() * RandomModel::kVocabulary);
    runner.read(*program_.hidden, 0, std::span(rows).first(hidden));
    for (int row = 0; row < batch.rows(RowSet::scored); ++row) {
      const size_t width = RandomModel::kVocabulary;
      runner.read(*program_.logits, row, std::span(rows).subspan(hidden + row * width, width));
    }
    return rows;
  }

  static constexpr int kWidth = 32;
  RandomModel model_{{.width = kWidth, .window = 9, .experts = 4, .layers = 4}};
  Program& program_ = model_.program;
  std::array<int, kSequences> lengths_{};
  std::deque<std::vector<int>> tables_;
};

TEST_F(StepsInPieces, GiveTheBitsOfWholeSteps) {
  FakeDevice cpu("cpu", true);
  FakeDevice first("first", false);
  FakeDevice second("second", false);
  constexpr int kRows = kSequences * kMostRows;
  const Capacity roomy{kRows, kRows, 128, std::vector(program_.groups.size(), 2 * kSequences)};
  for (int round = 0; round < 20; ++round) {
    Runner whole(program_, place_whole(program_, cpu), roomy, {}, nullptr);
    const Placement placement =
        place_split(program_, {&cpu, &first, &second}, {{2, 1 + round % 3}, round % 2 * 4});
    Capacity small = roomy;
    small.rows = kLongestSpan + 2 * round;
    small.shares_workspace = can_share_workspaces(program_, placement);
    Runner divided(program_, placement, small, {}, nullptr, true);
    lengths_ = {};
    for (int step = 0; step < 3; ++step) {
      const Batch batch = next_step();
      ASSERT_TRUE(results(divided, batch) == results(whole, batch)) << round << " " << step;
    }
  }
}

TEST(Dealing, FollowsSpeedAsFarAsMemoryAllows) {
  const auto deal = [](std::vector<double> speeds, double extra, std::vector<int> most) {
    const auto find_overfull = [&](const std::vector<int>& layers) -> std::optional<size_t> {
      for (size_t i = 0; i < layers.size(); ++i) {
        if (layers[i] > most[i]) return i;
      }
      return std::nullopt;
    };
    return deal_layers(30, speeds, extra, find_overfull).value_or(std::vector<int>());
  };
  EXPECT_THAT(deal({1, 2, 3}, 0, {30, 30, 30}), ElementsAre(5, 10, 15));
  EXPECT_THAT(deal({4, 4}, 4, {30, 30}), ElementsAre(13, 17));
  EXPECT_THAT(deal({1, 2, 3}, 0, {30, 30, 6}), ElementsAre(8, 16, 6));
  EXPECT_THAT(deal({1, 2, 3}, 0, {29, 0, 1}), ElementsAre(29, 0, 1));
  EXPECT_THAT(deal({1, 2, 3}, 0, {10, 10, 9}), ElementsAre());
}

TEST(DeviceChoice, ACardCountsOnceAndOnlyTheBestGradeCounts) {
  using Grade = GpuInfo::Grade;
  const auto card = [](const char* kind, int index, uint8_t uuid, Grade grade = Grade::discrete,
                       const char* problem = "") {
    return Card{kind, index, {.grade = grade, .problem = problem, .uuid = {uuid}}};
  };
  const auto names = [](const std::vector<Card>& cards) {
    std::string all;
    for (const Card& each : distinct_cards(cards, Grade::integrated)) all += each.name() + " ";
    return all;
  };
  EXPECT_EQ(names({card("cuda", 0, 1, Grade::discrete, "too old"), card("cuda", 1, 2),
                   card("vulkan", 0, 3, Grade::integrated), card("vulkan", 1, 2),
                   card("vulkan", 2, 1), card("vulkan", 3, 1), card("other", 0, 0)}),
            "cuda:1 vulkan:2 ");
  EXPECT_EQ(names({card("other", 0, 0), card("other", 1, 0)}), "other:0 other:1 ");
  EXPECT_EQ(names({card("vulkan", 0, 1, Grade::software)}), "");
}

}  // namespace
}  // namespace suri::testing
