// What is particular to CUDA and needs no GPU: the plan, the launches, whether NVIDIA's assembler
// accepts the kernels, and failures, which the emulator stages.

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "backends/cuda/driver.h"
#include "backends/cuda/encoder.h"
#include "backends/cuda/specialize.h"
#include "backends/cuda_setups.h"
#include "backends/gpu/plan.h"
#include "suri/error.h"

namespace suri::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

constexpr cuda::Chip kRtx2080{75, 46, 64 * 1024};
constexpr cuda::Chip kA100{80, 108, 163 * 1024};
constexpr cuda::Chip kRtx4090{89, 128, 99 * 1024};
constexpr cuda::Chip kH100{90, 132, 227 * 1024};
constexpr cuda::Chip kRtx5090{120, 170, 99 * 1024};

/// One layer of an 8B model and a wide output matrix. Its weights are never read.
struct LargeLayer : RandomProgram {
  explicit LargeLayer(int head_size = 128, WeightType type = WeightType::Q4_K) {
    const auto matrix = [&](int rows, int columns) {
      program.weights.push_back({type, 1, rows, columns});
      return Affine{static_cast<WeightId>(program.weights.size()) - 1};
    };
    const auto norm = [&](ValueId in) {
      const Norm op{in, normalizer(Normalizer::Kind::rms, 4096), {}, value(4096)};
      add(op);
      return op.out;
    };
    const auto linear = [&](ValueId in, int rows, std::optional<ValueId> residual) {
      const Value source = program.values[in];
      const Linear op{.in = in,
                      .parts = {{matrix(rows, source.width), value(rows, source.rows)}},
                      .residual = residual};
      add(op);
      return op.parts[0].out;
    };
    ValueId x = value(4096);
    const Linear qkv{norm(x),
                     {{matrix(4096, 4096), value(4096)},
                      {matrix(1024, 4096), value(1024)},
                      {matrix(1024, 4096), value(1024)}}};
    const RopeStore store{.queries = qkv.parts[0].out,
                          .keys = qkv.parts[1].out,
                          .values = qkv.parts[2].out,
                          .state = state({1024 / head_size, head_size}),
                          .out = value(4096)};
    const Attention attention{.queries = store.out, .state = store.state, .out = value(4096)};
    for (const Operation& op : std::vector<Operation>{qkv, store, attention}) add(op);
    x = linear(attention.out, 4096, x);
    const GatedLinear gated{norm(x), matrix(14336, 4096), matrix(14336, 4096), Activation::silu,
                            value(14336)};
    add(gated);
    const Gather kept{linear(gated.out, 4096, x), value(4096, RowSet::kept)};
    const Gather scored{kept.out, value(4096, RowSet::scored)};
    add(kept);
    add(scored);
    program.logits = linear(scored.out, 262144, {});
  }
};

gpu::Launches launches_of(const Program& program, const cuda::Target& target,
                          const gpu::StepShape& shape) {
  const auto kernels = cuda::make_kernels(target);
  const Capacity capacity{shape.rows[0], shape.rows[2], shape.positions, {1, 1}};
  return gpu::Plan(*kernels, program, whole(program), capacity).encode(shape);
}

gpu::StepShape prompt_of(int rows, int positions) {
  return {{rows, 1, 1}, ceil_div(rows, 64), std::min(rows, 64), std::max(rows, positions)};
}

TEST(CudaPlan, DecodingALayerTakesFiveLaunches) {
  std::vector<std::string> names;
  for (const gpu::Launch& launch : launches_of(LargeLayer().program, {kH100}, prompt_of(1, 1024))) {
    names.emplace_back(launch.kernel.name);
  }
  const std::string product = "prepare_and_product_strips";
  EXPECT_THAT(names, ElementsAre(product, "attention", product, product, product, "gather",
                                 "gather", product, "best_logits"));
}

TEST(CudaPlan, LaunchesOfAnySizeStayWithinEachCardsLimits) {
  for (const cuda::Chip& chip :
       {kRtx2080, kA100, kRtx4090, kH100, kRtx5090, cuda::Chip{87, 1, 163 * 1024}}) {
    for (const auto& [head_size, type] :
         {std::pair{64, WeightType::F32}, {128, WeightType::Q4_K}, {256, WeightType::F16}}) {
      const LargeLayer layer(head_size, type);
      for (int trial = 0; trial < 36; ++trial) {
        const int rows = 1 << (trial / 2);
        const int positions = trial % 3 == 0 ? 1 << 22 : 4096;
        const gpu::StepShape streams{{rows, rows, rows}, rows, 1, positions};
        for (const gpu::StepShape& shape : {prompt_of(rows, positions), streams}) {
          for (const gpu::Launch& launch :
               launches_of(layer.program, {chip, trial % 2 == 0}, shape)) {
            const auto [x, y, z] = launch.grid;
            ASSERT_TRUE(x > 0 && y > 0 && y <= 65535 && z > 0 && z <= 65535 &&
                        launch.shared_bytes <= chip.shared_bytes)
                << launch.kernel.name << " with " << rows << " rows on sm_" << chip.sm;
          }
        }
      }
    }
  }
}

TEST(CudaPlan, EveryKernelThatAStepMayUseIsKnownAtLoad) {
  const LargeLayer layer;
  const RandomModel with_experts({.type = WeightType::Q8_0, .experts = 5});
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  const std::vector<int> pages(pages_for(4096));
  for (int trial = 0; trial < 100; ++trial) {
    const Program& program = trial % 2 == 0 ? layer.program : with_experts.program;
    const cuda::Target target{trial % 3 == 0 ? kRtx2080 : kH100, trial % 5 == 0};
    const int most_rows = up_to(600);
    const auto kernels = cuda::make_kernels(target);
    const Capacity capacity{most_rows, up_to(most_rows), 4096, {1, 1}};
    gpu::Plan plan(*kernels, program, whole(program), capacity);
    std::set<gpu::Kernel> known;
    for (const gpu::StepShape& shape : kernels->shapes_to_compile(capacity)) {
      for (const gpu::Launch& launch : plan.encode(shape)) known.insert(launch.kernel);
    }
    for (int step = 0; step < 20; ++step) {
      Batch batch;
      const int rows = up_to(up_to(most_rows));
      for (int left = rows; left > 0; left = rows - batch.rows(RowSet::tokens)) {
        batch.add(std::vector<Token>(step % 2 == 0 ? 1 : up_to(left)), up_to(3000), {pages, pages});
      }
      const int scored = up_to(capacity.scored_rows);
      for (int row = up_to(rows), i = 0; i < row; ++i) batch.keep(i, i < scored);
      for (const auto& launch : plan.encode(plan.workspace.describe(batch))) {
        ASSERT_TRUE(known.contains(launch.kernel)) << launch.kernel.name << " in trial " << trial;
      }
    }
  }
}

/// What ptxas prints, which must be a success.
std::string assemble(const gpu::Kernel& kernel, const cuda::Chip& chip) {
  const auto stem = std::filesystem::temp_directory_path() / ("suri-" + std::to_string(getpid()));
  const std::string source = stem.string() + ".ptx";
  const std::string log = stem.string() + ".log";
  std::ofstream(source) << cuda::specialize(kernel, chip);
  const std::string arch =
      "sm_" + std::to_string(chip.sm) + (kernel.settings.contains("warpgroups") ? "a" : "");
  const int status = std::system(
      (SURI_PTXAS " -v -o /dev/null -arch=" + arch + " '" + source + "' 2>'" + log + "'").c_str());
  std::ostringstream printed;
  printed << std::ifstream(log).rdbuf();
  EXPECT_EQ(status, 0) << printed.str();
  for (const std::string& path : {source, log}) std::filesystem::remove(path);
  return printed.str();
}

TEST(CudaAssembly, EachKernelAssemblesForEachTargetAndStaysInRegisters) {
  const LargeLayer layer;
  const RandomModel with_experts({.type = WeightType::F16, .experts = 5});
  for (const cuda::Chip& chip : {kRtx2080, kRtx4090, kH100}) {
    std::map<std::string, gpu::Kernel> by_name;
    for (const Program* program : {&layer.program, &with_experts.program}) {
      for (const int rows : {1, 512, 8}) {
        for (const gpu::Launch& launch : launches_of(*program, {chip}, prompt_of(rows, 1024))) {
          by_name.emplace(std::string(launch.kernel.name), launch.kernel);
        }
      }
    }
    EXPECT_GE(by_name.size(), 13);
    // Floats need little or no unpacking, so ptxas schedules their tiles differently.
    for (const WeightType type : {WeightType::F16, WeightType::F8_E4M3}) {
      by_name.emplace(
          "a tile of " + std::string(type_info(type).name),
          launches_of(LargeLayer(128, type).program, {chip}, prompt_of(512, 1024))[1].kernel);
    }
    for (const auto& [name, kernel] : by_name) {
      SCOPED_TRACE(name + " for sm_" + std::to_string(chip.sm));
      const std::string printed = assemble(kernel, chip);
      EXPECT_THAT(printed, Not(HasSubstr("warning")));
      // ptxas says so if it has to serialize wgmma, as that of CUDA 12.0 does for every format.
      if (CUDA_VERSION >= 12020) {
        EXPECT_THAT(printed, Not(HasSubstr("Performance Loss")));
      }
      // A few registers may spill, but an array that a setting failed to fold would be far larger.
      const size_t end = printed.find(" bytes stack frame");
      ASSERT_NE(end, std::string::npos);
      EXPECT_LE(std::stoi(printed.substr(printed.rfind(' ', end - 1))), 48);
    }
  }
}

class CudaFailures : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!backend_ || backend_->name().find("mulated") == std::string::npos) {
      GTEST_SKIP() << "the emulator is not tested: there is no device";
    }
  }
  void TearDown() override { unsetenv("CUDA_EMULATOR_FAULTS"); }

  static void stage(const std::string& fault) { setenv("CUDA_EMULATOR_FAULTS", fault.c_str(), 1); }

  std::unique_ptr<Segment> compile(int pages = 2) {
    return backend_->compile(model_.program, whole(model_.program), {100, 100, 128, {pages, 0}},
                             {});
  }

  Floats logits() { return logits_alone(model_.program, *backend_, consecutive(3)); }

  RandomModel model_{{.type = WeightType::Q8_0}};
  std::unique_ptr<Backend> backend_ = cuda_backend("", false);
};

TEST_F(CudaFailures, ASegmentTakesWhatWasPlannedAtLoadAndNothingLater) {
  const MemoryNeed need = backend_->measure(model_.program, whole(model_.program), {100, 100, 128});
  const uint64_t before = backend_->free_bytes();
  auto segment = compile(1000);
  const uint64_t taken = before - backend_->free_bytes();
  EXPECT_GE(taken, need.weights + need.shareable + 1000 * need.page[0]);
  EXPECT_LE(taken, need.weights + need.workspace + 1000 * need.page[0]);

  const std::vector<int> pages = {0, 1};
  // More shapes than there is room for graphs, and then all again with no memory even for a graph.
  std::vector<Floats> first_rows;
  for (int trial = 0; trial < 2 * 96; ++trial) {
    if (trial == 96) stage("allocation=1");
    const int rows = 1 << (trial % 96 / 16);
    Batch batch;
    batch.add(consecutive(rows), 0, {pages, pages});
    for (int row = 0; row < std::min(rows, 1 << (trial / 4 % 4)); ++row) {
      batch.keep(row, row < 1 << (trial % 4));
    }
    segment->run(batch, {});
    segment->read(*model_.program.logits, 0, first_rows.emplace_back(RandomModel::kVocabulary));
  }
  for (int trial = 0; trial < 96; ++trial) EXPECT_EQ(first_rows[trial], first_rows[96 + trial]);
  segment.reset();
  EXPECT_EQ(backend_->free_bytes(), before);
}

TEST_F(CudaFailures, EachFailedAllocationIsNamedAndLeavesTheDeviceUsable) {
  const Floats wanted = logits();
  compile();  // so that its kernels are there
  const uint64_t before = backend_->free_bytes();
  int number = 0;
  for (const char* what : {"the KV cache", "the workspace", "the best logits", "the weights"}) {
    stage("allocation=" + std::to_string(++number));
    EXPECT_THAT([&] { compile(); },
                ThrowsMessage<Error>(AllOf(HasSubstr(what), HasSubstr("out of memory"))));
    EXPECT_EQ(backend_->free_bytes(), before);
  }
  stage("");
  EXPECT_EQ(logits(), wanted);
}

TEST_F(CudaFailures, AFaultIsHeardByEveryReadUntilTheDeviceIsOpenedAgain) {
  const Floats wanted = logits();
  auto segment = compile();
  const std::vector<int> page = {0};
  Batch batch;
  batch.add(consecutive(3), 0, {page, page});
  batch.keep(2, true);
  stage("launch=3");
  segment->run(batch, {});
  const auto is_the_fault = ThrowsMessage<Error>(HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"));
  EXPECT_THAT([&] { segment->read(*model_.program.logits, 0, {}); }, is_the_fault);
  EXPECT_THAT([&] { segment->best_logits(0); }, is_the_fault);
  EXPECT_THAT([&] { segment->run(batch, {}); }, is_the_fault);
  segment.reset();
  backend_.reset();
  stage("");
  backend_ = cuda_backend("", false);
  EXPECT_EQ(logits(), wanted);
}

TEST_F(CudaFailures, WeightsLargerThanTheStagingMemoryArriveWhole) {
  RandomProgram p;
  constexpr int kRows = 40000;
  const Embed op{.tokens = p.weight(WeightType::Q8_0, kRows, 1024), .out = p.value(1024)};
  p.add(op);
  p.program.hidden = op.out;
  const auto segment = backend_->compile(p.program, whole(p.program), {.rows = 1}, {});
  for (const Token token : {0, 16000, 32000, kRows - 1}) {
    Batch batch;
    batch.add({&token, 1}, 0, {});
    segment->run(batch, {});
    Floats got(1024);
    Floats wanted(1024);
    segment->read(op.out, 0, got);
    dequantize(WeightType::Q8_0, p.program.weights[0].row(0, token), wanted);
    EXPECT_EQ(got, wanted);
  }
}

}  // namespace
}  // namespace suri::testing
