#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "runtime/check.h"
#include "runtime/plan.h"
#include "runtime/runner.h"
#include "support/random_program.h"
#include "suri/error.h"

namespace suri::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// The CPU, with a chosen amount of memory and a chance to spoil the programs that it is given.
class TestBackend : public Backend {
 public:
  uint64_t free = UINT64_MAX / 2;
  std::function<void(Program&)> spoil = [](Program&) {};

  std::string name() const override { return "test"; }
  uint64_t free_bytes() const override { return free; }
  bool supports(const Program& /*program*/, const Operation& operation) const override {
    return !std::holds_alternative<Experts>(operation);
  }
  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    return cpu_->measure(program, cut, capacity);
  }
  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    spoil(programs_.emplace_back(program));
    return cpu_->compile(programs_.back(), cut, capacity, progress);
  }

 private:
  std::unique_ptr<Backend> cpu_ = make_cpu_backend({});
  std::deque<Program> programs_;
};

std::vector<OperationCheck> divergences(const ModelShape& shape, TestBackend& device) {
  RandomModel model(shape);
  auto checks = check_device(model.program, model.tokens(14, RandomModel::kVocabulary), true,
                             device, *make_reference_backend(1), {});
  EXPECT_EQ(checks.size(), model.program.instructions.size());
  std::erase_if(checks, [](const OperationCheck& check) { return !check.diverges(); });
  return checks;
}

TEST(Check, PassesASoundDevice) {
  TestBackend device;
  EXPECT_TRUE(
      divergences({.type = WeightType::Q4_K, .width = 256, .window = 5, .experts = 4}, device)
          .empty());
}

TEST(Check, NamesAWrongRotation) {
  TestBackend device;
  device.spoil = [](Program& program) {
    program.rotations[0].pairing = Rotation::Pairing::adjacent;
  };
  const auto found = divergences({}, device);
  ASSERT_FALSE(found.empty());
  EXPECT_EQ(found[0].kind, "RopeStore");
  EXPECT_EQ(found[0].layer, 0);
}

TEST(Check, SeesAnErrorBesideALargeResidualAndOnlyThere) {
  TestBackend device;
  device.spoil = [](Program& program) {
    for (Instruction& instruction : program.instructions) {
      if (instruction.name == "project" && instruction.layer == 1) {
        std::get<Linear>(instruction.operation).scale = 1.02F;
      }
    }
  };
  const auto found = divergences({}, device);
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].name, "project");
  EXPECT_NEAR(found[0].error, 0.02, 1e-3);
}

TEST(Runner, ACutAnywhereChangesNothing) {
  RandomModel model({.window = 9, .experts = 3});
  const Program& program = model.program;
  const auto tokens = model.tokens(20, RandomModel::kVocabulary);
  const auto first = make_cpu_backend({});
  const auto second = make_cpu_backend({});
  const Floats expected = logits_alone(program, *first, tokens);
  const std::vector<int> page = {0};
  Batch batch;
  batch.add(tokens, 0, {page, page});
  for (int row = 0; row < 20; ++row) batch.keep(row, true);

  const size_t end = program.instructions.size();
  for (size_t at = 1; at < end; ++at) {
    if (!can_cut_before(program, at)) continue;
    Runner runner(
        program,
        {{first.get(), Cut::of(program, 0, at)}, {second.get(), Cut::of(program, at, end)}},
        {20, 20, 20, {1, 1}}, {}, nullptr);
    runner.run(batch);
    Floats logits(expected.size());
    runner.read(*program.logits, 0, logits);
    EXPECT_TRUE(logits == expected) << "cut before " << at;
  }
}

TEST(Placement, NamesAnOperationThatTheDeviceLacks) {
  TestBackend device;
  EXPECT_THAT([&] { place_whole(RandomModel({.experts = 3}).program, device); },
              ThrowsMessage<Error>(HasSubstr("Experts")));
}

class Planning : public ::testing::Test {
 protected:
  static constexpr uint64_t kMebibyte = 1 << 20;
  static constexpr int kLong = 1 << 22;

  Plan plan(const PlanRequest& request) {
    return make_plan(model_.program, place_whole(model_.program, device_), request);
  }

  RandomModel model_{{}};
  TestBackend device_;
};

TEST_F(Planning, TheDefaultContextShrinksToWhatFits) {
  EXPECT_EQ(plan({kLong, true}).capacity.context, kLong);
  device_.free = 200 * kMebibyte;
  const int context = plan({kLong, true}).capacity.context;
  EXPECT_LT(context, kLong);
  // That leaves a tenth of the memory, which a stated context may take.
  device_.free = 180 * kMebibyte;
  EXPECT_EQ(plan({context, false}).capacity.context, context);
  EXPECT_THAT(
      [&] {
        plan({context + 256, false});
      },
      ThrowsMessage<Error>(AllOf(HasSubstr("needs 180 MiB"), HasSubstr("has 180 MiB free"),
                                 HasSubstr("-c " + std::to_string(context)))));
}

TEST_F(Planning, WeightsThatCannotFitAreRefused) {
  device_.free = kMebibyte;
  EXPECT_THAT([&] { plan({kLong, true}); }, ThrowsMessage<Error>(HasSubstr("smaller model")));
}

TEST_F(Planning, NoHintMakesAPlanFail) {
  device_.free = 130 * kMebibyte;
  for (const int hint : {INT32_MIN, -1, 0, 1, 37, INT32_MAX}) {
    for (const bool causal : {true, false}) {
      const Plan made = plan({1000, false, causal, hint, hint, hint});
      EXPECT_EQ(made.capacity.context, 1000);
      EXPECT_GE(made.capacity.rows, made.parallel);
      EXPECT_GT(made.capacity.pages.full, pages_for(1000));
    }
  }
}

}  // namespace
}  // namespace suri::testing
