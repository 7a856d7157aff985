#include <gmock/gmock.h>

#include <climits>
#include <set>

#include "runtime/device_choice.h"
#include "runtime/fake_device.h"
#include "suri/error.h"

namespace suri::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kGiB = 1 << 30;

class Planning : public ::testing::Test {
 protected:
  Deployment plan(const Program& program) {
    return plan_deployment(std::array{&program}, devices_, request_);
  }
  Deployment plan() { return plan(program_); }
  std::string refusal() {
    try {
      plan();
    } catch (const Error& error) {
      return error.what();
    }
    return "it fits";
  }
  /// The number that follows `flag` in the refusal.
  int advised(const std::string& flag) {
    const std::string text = refusal();
    return std::stoi(text.substr(text.rfind("(" + flag) + 1 + flag.size()));
  }
  /// The layers of the instructions called `name` that the GPU runs.
  std::vector<int> on_gpu(const std::string& name) {
    std::vector<int> layers;
    const Deployment deployment = plan();
    for (const PlacedCut& placed : deployment.parts[0].placement) {
      for (const Instruction& instruction : placed.cut.instructions(program_)) {
        if (placed.backend == &gpu_ && instruction.name == name)
          layers.push_back(instruction.layer);
      }
    }
    return layers;
  }

  Program program_ = large_model({});
  FakeDevice cpu_{"cpu", true};
  FakeDevice gpu_{"gpu", false};
  Devices devices_{&cpu_, &gpu_};
  PlanRequest request_{.context = 131072, .may_shrink = true, .may_stream = true};
};

TEST_F(Planning, TheDefaultContextShrinksToWhatFits) {
  devices_ = {&cpu_};
  EXPECT_EQ(plan().memory.context, 131072);
  cpu_.free = 10 * kGiB;
  const int context = plan().memory.context;
  EXPECT_LT(context, 131072);
  // That leaves a tenth of the memory, which a stated context may take.
  cpu_.free = 9 * kGiB;
  request_ = {.context = context, .may_stream = true};
  EXPECT_EQ(plan().memory.context, context);
  request_.context += 256;
  EXPECT_THAT(refusal(), AllOf(HasSubstr("needs 9.0"), HasSubstr("cpu has 9.00 GiB free")));
  EXPECT_EQ(advised("-c"), context);
}

TEST_F(Planning, AContextThatNobodyAskedForPushesNoLayerOffTheGpu) {
  gpu_.free = 6 * kGiB;
  const MemoryPlan memory = plan().memory;
  EXPECT_EQ(memory.device, "gpu");
  EXPECT_EQ(memory.devices.at(0).layers, 32);
  EXPECT_THAT(memory.context, AllOf(::testing::Gt(4096), ::testing::Lt(16384)));
  EXPECT_GT(memory.devices.at(0).bytes, 5 * kGiB);
  request_ = {.context = 32768};
  EXPECT_EQ(plan().memory.device, "gpu + cpu");
}

TEST_F(Planning, AGpuStartsWithAModerateCacheUnlessASizeIsStated) {
  const Deployment growing = plan();
  EXPECT_EQ(growing.parts[0].plan.capacity.pages, std::vector{2049});
  EXPECT_EQ(growing.parts[0].plan.capacity.first_pages, std::vector{257});
  EXPECT_EQ(growing.parts[0].plan.idle_pages, 256);
  request_.cache_tokens = 20000;
  EXPECT_TRUE(plan().parts[0].plan.capacity.first_pages.empty());
  request_ = {.context = 131072};
  const Deployment stated = plan();
  EXPECT_TRUE(stated.parts[0].plan.capacity.first_pages.empty());
  // Half of one layer's cache is there twice for a moment.
  EXPECT_EQ(growing.memory.devices.at(0).bytes - stated.memory.devices.at(0).bytes,
            stated.memory.cache_bytes / 32 / 2049 * 1025);
}

TEST_F(Planning, ASmallGpuTakesAllTheLayersThatItCan) {
  request_.vram_limit = 3 * kGiB;
  const Deployment chosen = plan();
  EXPECT_GE(chosen.memory.context, 4096);
  EXPECT_EQ(chosen.memory.devices.at(0).layers + chosen.memory.devices.at(1).layers, 32);
  request_ = {.context = 4096, .gpu_layers = chosen.split.gpu_layers() + 1, .vram_limit = 3 * kGiB};
  EXPECT_THAT(refusal(), HasSubstr("--vram-limit allows 3.00 GiB"));
  EXPECT_EQ(advised("-ngl"), chosen.split.gpu_layers());
  request_.context = advised("-c");
  EXPECT_EQ(refusal(), "it fits");
}

TEST_F(Planning, StatedLayersThatNearlyFillTheGpuStillGetAUsefulContext) {
  request_ = {.context = 4096, .gpu_layers = 999};
  gpu_.free = plan().memory.devices.at(0).bytes + 300 * kMiB;
  request_ = {.context = 131072, .may_shrink = true, .gpu_layers = 999};
  EXPECT_EQ(plan().memory.context, 4096);
}

TEST_F(Planning, TheOutputCountsAsTheLastLayer) {
  request_.gpu_layers = 0;
  EXPECT_EQ(plan().memory.device, "cpu");
  for (const int layers : {1, 16, 32, 33, 999, INT_MAX}) {
    request_.gpu_layers = layers;
    const int expected = std::min(layers - 1, 32);
    EXPECT_EQ(on_gpu("attention"), consecutive(expected, 32 - expected));
    EXPECT_EQ(on_gpu("output").size(), 1);
  }
}

TEST_F(Planning, TheTokenTableIsOnTheGpuOnlyWhenThatIsFree) {
  EXPECT_EQ(plan().parts[0].placement.size(), 1);
  // It gives way to the context, and to a layer.
  request_.vram_limit = plan().memory.devices.at(0).bytes - kMiB;
  EXPECT_TRUE(on_gpu("token_embd").empty());
  EXPECT_EQ(plan().memory.context, 131072);
  const uint64_t untied = plan().memory.devices.at(0).bytes;
  program_ = large_model({.tied = true});
  EXPECT_EQ(plan().parts[0].placement.size(), 1);
  EXPECT_NEAR(plan().memory.devices.at(0).bytes, untied, kMiB);
  request_.gpu_layers = 32;
  EXPECT_TRUE(on_gpu("token_embd").empty());
}

TEST_F(Planning, ExpertsStayOnTheCpuAsAskedAndLeaveTheGpuBeforeLayersDo) {
  program_ = large_model({.layers = 12, .experts = 128});
  request_.cpu_expert_layers = 5;
  EXPECT_EQ(on_gpu("experts"), consecutive(7, 5));
  request_.cpu_expert_layers = -1;
  EXPECT_TRUE(on_gpu("experts").empty());
  EXPECT_EQ(on_gpu("attention"), consecutive(12));

  request_.cpu_expert_layers = 0;
  request_.vram_limit = 2 * kGiB;
  EXPECT_EQ(on_gpu("attention"), consecutive(12));
  EXPECT_THAT(on_gpu("experts").size(), AllOf(::testing::Gt(1), ::testing::Lt(6)));
  request_.gpu_layers = 99;
  EXPECT_THAT(refusal(), HasSubstr("--cpu-moe"));
}

TEST_F(Planning, CutsShareWorkspacesUnlessAValueWouldBeLost) {
  request_.cpu_expert_layers = -1;
  program_ = large_model({.layers = 4, .experts = 128});
  const uint64_t few = plan().memory.workspace_bytes;
  program_ = large_model({.layers = 48, .experts = 128});
  EXPECT_EQ(plan().memory.workspace_bytes, few);
  // The residual now passes over the attention's cut.
  gpu_.lacks = [](const Operation& op) { return std::holds_alternative<Attention>(op); };
  EXPECT_FALSE(plan().parts[0].plan.capacity.shares_workspace);
}

TEST_F(Planning, WhatTheGpuLacksRunsOnTheCpu) {
  gpu_.lacks = [](const Operation& op) { return std::holds_alternative<Attention>(op); };
  EXPECT_TRUE(on_gpu("rope_store").empty());
  EXPECT_EQ(on_gpu("ffn_down"), consecutive(32));
  EXPECT_THAT([&] { place_whole(program_, gpu_); }, ThrowsMessage<Error>(HasSubstr("Attention")));
  gpu_.lacks = [](const Operation& op) { return !std::holds_alternative<Norm>(op); };
  EXPECT_EQ(plan().memory.device, "cpu");
}

TEST_F(Planning, AGpuOnSystemMemorySharesTheBudget) {
  gpu_.shared = true;
  EXPECT_EQ(plan().memory.context, 16384);
  request_.ram_limit = 5 * kGiB;
  const MemoryPlan memory = plan().memory;
  EXPECT_EQ(memory.device, "gpu");
  EXPECT_LE(memory.devices.at(0).bytes + memory.devices.at(1).bytes, 5 * kGiB);
  EXPECT_EQ(memory.free_bytes, 5 * kGiB);
  request_.ram_limit = 3 * kGiB;
  EXPECT_EQ(plan().memory.device, "cpu");
  request_.gpu_layers = 99;
  EXPECT_THAT(refusal(), HasSubstr("--ram-limit allows 3.00 GiB"));
}

TEST_F(Planning, AModelLargerThanMemoryIsStreamedIfItMayBe) {
  devices_ = {&cpu_};
  cpu_.free = 3 * kGiB;
  const MemoryPlan memory = plan().memory;
  EXPECT_EQ(memory.context, 4096);
  EXPECT_GT(memory.streamed_bytes, 2 * kGiB);
  EXPECT_THAT(memory.devices.at(0).bytes,
              AllOf(::testing::Gt(2 * kGiB), ::testing::Lt(2300 * kMiB)));
  cpu_.free = 400 * kMiB;
  EXPECT_LT(plan().memory.context, 4096);
  request_.may_stream = false;
  EXPECT_THAT(refusal(), AllOf(HasSubstr("smaller model"), HasSubstr("--no-mmap")));
  cpu_.free = kMiB;
  request_.may_stream = true;
  EXPECT_THAT(refusal(), AllOf(HasSubstr("smaller model"), Not(HasSubstr("--no-mmap"))));
}

TEST_F(Planning, ADraftModelIsGivenRoom) {
  gpu_.free = 8 * kGiB;
  const Program draft = large_model({.layers = 4});
  const Deployment both =
      plan_deployment(std::array{&std::as_const(program_), &draft}, devices_, request_);
  EXPECT_LT(both.memory.context, plan().memory.context);
  EXPECT_GT(both.memory.weight_bytes, plan().memory.weight_bytes + 900 * kMiB);
  EXPECT_EQ(both.parts.at(1).plan.capacity.context, both.memory.context);
  EXPECT_EQ(both.parts.at(1).placement.back().backend, &gpu_);
}

TEST_F(Planning, GpusAreFilledEvenlyOrElseInTurn) {
  FakeDevice second("second", false);
  FakeDevice third("third", false);
  devices_ = {&cpu_, &gpu_, &second, &third};
  gpu_.free = second.free = third.free = 8 * kGiB;
  EXPECT_EQ(plan().split.layers, (std::vector{11, 11, 11}));
  gpu_.free = 2 * kGiB;
  const std::vector<int> alone =
      plan_deployment(std::array{&std::as_const(program_)}, {&cpu_, &gpu_}, request_).split.layers;
  second.free = kGiB;
  third.free = 3 * kGiB / 2;
  EXPECT_EQ(plan().split.layers[0], alone[0]);
  EXPECT_EQ(plan().memory.device, "gpu + second + third + cpu");
  EXPECT_EQ(plan().memory.free_bytes, cpu_.free + 9 * kGiB / 2);
  request_ = {.context = 4096, .gpu_layers = 33};
  EXPECT_THAT(refusal(), HasSubstr("third has 1.50 GiB free"));
  request_.gpu_layers = advised("-ngl");
  EXPECT_EQ(plan().split.gpu_layers(), request_.gpu_layers);
  ++request_.gpu_layers;
  EXPECT_NE(refusal(), "it fits");
}

TEST_F(Planning, OnlyGpusOnSystemMemoryCountAgainstIt) {
  FakeDevice integrated("integrated", true);
  devices_.push_back(&integrated);
  gpu_.free = 3 * kGiB;
  request_.ram_limit = 3 * kGiB;
  const MemoryPlan memory = plan().memory;
  EXPECT_EQ(memory.device, "gpu + integrated");
  EXPECT_LE(memory.devices.at(1).bytes + memory.devices.at(2).bytes, 3 * kGiB);
  EXPECT_EQ(memory.free_bytes, 6 * kGiB);
  request_.ram_limit = kGiB;
  EXPECT_EQ(plan().memory.device, "gpu + cpu");
  EXPECT_GT(plan().memory.streamed_bytes, 0);
}

TEST_F(Planning, AHundredLayersOfCutsAreMeasuredFewTimes) {
  program_ = large_model({.layers = 100, .experts = 128});
  gpu_.free = 8 * kGiB;
  const size_t cuts = plan().parts[0].placement.size();
  EXPECT_GT(cuts, 150);
  EXPECT_LT(cpu_.measurements + gpu_.measurements, 25 * cuts);
}

/// Whatever is asked, a plan keeps to its limits, and no hint fails it or moves a layer.
TEST_F(Planning, RandomRequestsKeepToTheirLimits) {
  RandomProgram dice;
  int planned = 0;
  for (int round = 0; round < 150; ++round) {
    const bool causal = dice.between(0, 3) > 0;
    program_ =
        large_model({dice.between(1, 6), 16 * dice.between(0, 1), dice.between(0, 1) == 1, causal});
    gpu_.shared = dice.between(0, 2) == 0;
    request_ = {.context = dice.between(1, 40000),
                .may_shrink = dice.between(0, 1) == 1,
                .causal = causal,
                .gpu_layers = std::max(-1, dice.between(-8, 8)),
                .cpu_expert_layers = dice.between(-1, 3),
                .vram_limit = dice.between(1, 2000) * kMiB,
                .ram_limit = dice.between(1, 3000) * kMiB,
                .may_stream = dice.between(0, 1) == 1};
    if (refusal() != "it fits") continue;
    ++planned;
    const Split split = plan().split;
    constexpr std::array kHints = {INT_MIN, -1, 1, 37, 8192, INT_MAX};
    for (int* hint : {&request_.cache_tokens, &request_.parallel, &request_.batch_tokens}) {
      *hint = kHints.at(dice.between(0, kHints.size() - 1));
    }
    const Deployment made = plan();
    EXPECT_EQ(made.split.gpu_layers(), split.gpu_layers()) << round;
    EXPECT_EQ(made.split.cpu_expert_layers, split.cpu_expert_layers) << round;
    if (!request_.may_shrink) {
      EXPECT_EQ(made.memory.context, request_.context);
    }
    const Plan& sizes = made.parts[0].plan;
    EXPECT_GE(sizes.capacity.rows, sizes.parallel);
    EXPECT_GT(sizes.capacity.pages[0], pages_for(made.memory.context));

    uint64_t on_gpu = 0;
    uint64_t in_system = 0;
    size_t next = 0;
    std::set<std::pair<Backend*, uint64_t>> workspaces;
    for (const PlacedCut& placed : made.parts[0].placement) {
      EXPECT_EQ(std::exchange(next, placed.cut.end), placed.cut.begin);
      MemoryNeed need = placed.backend->measure(program_, placed.cut, sizes.capacity);
      if (!workspaces.emplace(placed.backend, need.shareable).second &&
          sizes.capacity.shares_workspace) {
        need.workspace -= need.shareable;
      }
      const uint64_t bytes = need.weights + need.workspace + need.state_bytes(sizes.capacity);
      on_gpu += placed.backend == &gpu_ ? bytes : 0;
      in_system += placed.backend->uses_system_memory() ? bytes : 0;
    }
    EXPECT_EQ(next, program_.instructions.size());
    EXPECT_LE(on_gpu, request_.vram_limit) << round;
    EXPECT_LE(in_system, request_.ram_limit) << round;
  }
  EXPECT_GT(planned, 50);
}

TEST(DeviceChoice, NamesAreReadInAnySpelling) {
  const auto read = [](const char* text) {
    const DeviceName name = DeviceName::parse(text);
    return std::pair(name.kind, name.index.value_or(-1));
  };
  using Read = std::pair<std::string, int>;
  EXPECT_EQ(read("Vulkan0"), Read("vulkan", 0));
  EXPECT_EQ(read("VULKAN:12"), Read("vulkan", 12));
  EXPECT_EQ(read("CPU:Avx2"), Read("cpu", -1));
  EXPECT_EQ(DeviceName::parse("CPU:Avx2").instruction_set, "Avx2");
  EXPECT_EQ(read("cpu:"), Read("cpu:", -1));
  EXPECT_EQ(read("vulkan:99999999999"), Read("vulkan:99999999999", -1));
  EXPECT_EQ(read(""), Read("", -1));
}

TEST(DeviceChoice, DiscreteComesBeforeIntegratedAndSoftwareOnlyIfAllowed) {
  using Grade = GpuInfo::Grade;
  const std::vector<GpuInfo> gpus = {
      {"", Grade::software, 64},   {"", Grade::discrete, 48, 0, "too old"},
      {"", Grade::integrated, 32}, {"", Grade::discrete, 8},
      {"", Grade::discrete, 24},   {"", Grade::discrete, 24, 24}};
  const auto best = [&](size_t count, Grade worst) {
    return best_gpu(std::span(gpus).first(count), worst).value_or(-1);
  };
  EXPECT_EQ(best(2, Grade::integrated), -1);
  EXPECT_EQ(best(2, Grade::software), 0);
  EXPECT_EQ(best(3, Grade::software), 2);
  EXPECT_EQ(best(4, Grade::integrated), 3);
  EXPECT_EQ(best(6, Grade::integrated), 4);
}

}  // namespace
}  // namespace suri::testing
