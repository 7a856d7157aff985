// A model over the CPU and three simulated GPUs.

#include <gmock/gmock.h>

#include <array>
#include <utility>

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

}  // namespace
}  // namespace suri::testing
