// When large models get a ferry, and what it takes. Its results are tested in tests/backends.

#include <gmock/gmock.h>

#include "backends/gpu/backend.h"
#include "backends/opencl/encoder.h"
#include "runtime/fake_device.h"

namespace suri::testing {
namespace {

constexpr uint64_t kCardBytes = uint64_t{8} << 30;

/// A card that only counts the memory that it is asked for.
struct CountingCard final : gpu::Driver {
  struct Nothing final : gpu::Buffer {
    gpu::Range range() const override { return {}; }
  };

  std::string name() const override { return "card"; }
  GpuInfo::Grade grade() const override { return own_grade; }
  uint64_t free_bytes() const override { return kCardBytes; }
  std::unique_ptr<gpu::Buffer> allocate(uint64_t bytes, gpu::Memory memory,
                                        std::string_view /*what*/) override {
    taken[memory] += bytes;
    return std::make_unique<Nothing>();
  }
  void copy(gpu::Range /*source*/, gpu::Range /*target*/) override {}
  std::unique_ptr<gpu::CopyQueue> open_copy_queue() override { return nullptr; }
  void compile(const gpu::Launches& /*launches*/) override {}
  void launch(const gpu::Launches& /*launches*/) override {}
  std::unique_ptr<gpu::Recording> record(const gpu::Launches& /*launches*/) override {
    return nullptr;
  }
  void time(std::span<const gpu::Launches> /*lists*/, std::span<double> /*seconds*/) override {}
  void wait() override {}

  GpuInfo::Grade own_grade = GpuInfo::Grade::discrete;
  std::map<gpu::Memory, uint64_t> taken;
};

/// The CPU of a machine with any amount of memory.
struct RoomyCpu final : HostBackend {
  std::string name() const override { return "cpu"; }
  uint64_t free_bytes() const override { return UINT64_MAX / 2; }
  bool supports(const Program& /*program*/, const Operation& /*operation*/) const override {
    return true;
  }
  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    return real->measure(program, cut, capacity);
  }
  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut, const Capacity& capacity,
                                   const Progress& progress) override {
    return real->compile(program, cut, capacity, progress);
  }
  ThreadPool& threads() override { return dynamic_cast<HostBackend&>(*real).threads(); }

  std::unique_ptr<Backend> real = make_cpu_backend({});
};

class Ferrying : public ::testing::Test {
 protected:
  Deployment plan(const Program& program) {
    return plan_deployment(std::array{&program}, devices_, request_);
  }
  bool ferries(const Program& program) { return !plan(program).parts[0].plan.ferry.empty(); }

  RoomyCpu cpu_;
  std::shared_ptr<CountingCard> card_ = std::make_shared<CountingCard>();
  std::unique_ptr<Backend> gpu_ =
      gpu::make_backend(card_, opencl::make_kernels({1 << 30, 256, 32768, 1e10}, false));
  Devices devices_ = {&cpu_, gpu_.get()};
  PlanRequest request_{.context = 4096, .ferry = {.is_allowed = true}};
  /// Each layer's experts have 324 MiB.
  Program mixture_ = large_model({.layers = 24, .experts = 128});
  Program dense_ = large_model({.layers = 3});
};

TEST_F(Ferrying, ExpertsNeedLongerStepsThanDenseLayersDo) {
  const Deployment deployment = plan(mixture_);
  const Plan& sparse = deployment.parts[0].plan;
  EXPECT_EQ(sparse.batch_tokens, 2048);
  EXPECT_EQ(sparse.ferry.slots, 2);
  ASSERT_EQ(std::ssize(sparse.ferry.least_rows), deployment.split.cpu_expert_layers);
  EXPECT_NEAR(sparse.ferry.least_rows.begin()->second, 1000, 50);

  // The CPU would wait for its memory, so four times the experts do not need four times the rows.
  request_.cpu_expert_layers = -1;
  EXPECT_EQ(plan(large_model({.layers = 2, .experts = 512})).memory.batch_tokens, 2048);

  request_.gpu_layers = 2;
  const Plan dense = plan(dense_).parts[0].plan;
  EXPECT_EQ(dense.batch_tokens, 512);
  EXPECT_EQ(dense.ferry.least_rows.size(), 2U * 6);
  for (const auto& [instruction, rows] : dense.ferry.least_rows) {
    EXPECT_LT(dense_.instructions[instruction].layer, 2);
    EXPECT_TRUE(rows >= 128 && rows < 256) << rows;
  }
}

TEST_F(Ferrying, ThePlanCountsJustWhatAFerryTakes) {
  request_.cpu_expert_layers = -1;
  request_.batch_tokens = 2048;
  const Deployment with = plan(mixture_);
  request_.ferry.is_allowed = false;
  const MemoryPlan without = plan(mixture_).memory;
  const FerryPlan& ferry = with.parts[0].plan.ferry;
  ASSERT_FALSE(ferry.empty());
  card_->taken.clear();
  ferry.gpu->make_ferry(mixture_, ferry.load(with.parts[0].plan.capacity.rows), cpu_);
  EXPECT_GT(card_->taken[gpu::Memory::device], uint64_t{2 * 324} << 20);
  EXPECT_EQ(with.memory.devices[0].bytes - without.devices[0].bytes,
            card_->taken[gpu::Memory::device]);
  EXPECT_EQ(with.memory.devices[1].bytes - without.devices[1].bytes,
            card_->taken[gpu::Memory::host]);
}

TEST_F(Ferrying, HintsMoveNoLayer) {
  const int held = plan(mixture_).split.cpu_expert_layers;
  request_.batch_tokens = 256;
  const Deployment hinted = plan(mixture_);
  EXPECT_EQ(hinted.split.cpu_expert_layers, held);
  EXPECT_TRUE(hinted.parts[0].plan.ferry.empty());
}

TEST_F(Ferrying, ASmallCardHasOneSlotOrNone) {
  const Program shallow = large_model({.layers = 12, .experts = 128});
  request_.vram_limit = uint64_t{3} << 30;
  EXPECT_EQ(plan(shallow).parts[0].plan.ferry.slots, 1);
  request_.vram_limit = uint64_t{1} << 30;
  const Deployment deployment = plan(shallow);
  EXPECT_TRUE(deployment.parts[0].plan.ferry.empty());
  EXPECT_EQ(deployment.memory.batch_tokens, 512);
}

TEST_F(Ferrying, ThereIsNoneWhereItWouldNotPayOrCouldNotWork) {
  EXPECT_FALSE(ferries(dense_));  // it fits
  request_.gpu_layers = 2;
  EXPECT_FALSE(ferries(RandomModel({.layers = 3}).program));
  card_->own_grade = GpuInfo::Grade::integrated;
  EXPECT_FALSE(ferries(dense_));
  request_.ferry.stated_rows = 300;
  EXPECT_TRUE(ferries(dense_));

  FakeRemoteDevice remote("rank 1", false);
  remote.free = 0;
  devices_.push_back(&remote);
  request_.ranks.remote[&remote] = {};
  EXPECT_FALSE(ferries(dense_));
}

}  // namespace
}  // namespace suri::testing
