// What is particular to CUDA and needs no GPU: the plan, the launches, whether NVIDIA's assembler
// accepts the kernels, and failures, which the emulator stages.

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "backends/cpu/cpu.h"
#include "backends/cuda/driver.h"
#include "backends/cuda/encoder.h"
#include "backends/cuda/specialize.h"
#include "backends/cuda_setups.h"
#include "backends/gpu/plan.h"
#include "program/cache_growth.h"
#include "program/ferry.h"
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

/// Its weights are never read.
struct ProgramWithoutData : RandomProgram {
  WeightId stack(WeightType type, int rows, int columns, int count = 1) {
    program.weights.push_back({type, count, rows, columns});
    return static_cast<WeightId>(program.weights.size()) - 1;
  }
};

/// One layer of an 8B model and a wide output matrix.
struct LargeLayer : ProgramWithoutData {
  explicit LargeLayer(int head_size = 128, WeightType type = WeightType::Q4_K) {
    const auto matrix = [&](int rows, int columns) { return Affine{stack(type, rows, columns)}; };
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

/// What newer families add to a layer, at their real sizes. The parts do not feed one another.
struct NewerLayers : ProgramWithoutData {
  NewerLayers() {
    add_recurrent(Scan::Rule::delta, {48, 128, 128}, 16);  // Qwen 3.8 27B
    add_recurrent(Scan::Rule::mamba, {64, 128, 64}, 8);    // Nemotron 3 Nano
    add_recurrent(Scan::Rule::delta, {8, 256, 256}, 8);    // the largest that has a kernel
    add_gemma_attention();
    add_latent_attention();
    add_attention_with_every_option();
    add_sparse_attention();
    add_experts(32, 4, 2880, 2880, true);    // gpt-oss
    add_experts(128, 6, 2688, 1856, false);  // Nemotron
    add_vision();
    add_adapters();
  }

  /// Qwen2.5-VL's windows.
  void add_vision() {
    const Clamp clamp{value(1280), -1, 1, value(1280)};
    const RopeStore store = store_for(clamp.out, {16, 80});
    program.rotations.back().axes.assign(32, 1);
    Attention attention{store.out, store.state, 1, 0, false, 0, value(1280)};
    attention.spans = Attention::Spans::confine;
    const Overlay overlay{value(1280), attention.out, true, value(1280)};
    for (const Operation& op : std::vector<Operation>{clamp, store, attention, overlay}) add(op);
  }

  void add_adapters() {
    Adapt op{value(4096), value(4)};
    for (const int rows : {4096, 1024, 1024}) {
      Adapt::Part part{value(rows), {}, value(rows)};
      for (int i = 0; i < 4; ++i) {
        part.terms.push_back(
            {i, stack(WeightType::F16, 16, 4096), stack(WeightType::F32, rows, 16)});
      }
      op.parts.push_back(part);
    }
    add(op);
  }

  void add_recurrent(Scan::Rule rule, const State& sizes, int key_heads) {
    Scan op = scan(rule, sizes, key_heads);
    const int width = program.values[op.out].width;
    const ValueId gates = value(width);
    Linear linear{.in = value(5120)};
    for (const ValueId out : {op.in, gates, op.steps, op.strengths.value_or(value(sizes.heads))}) {
      const int rows = program.values[out].width;
      const WeightType type = rows == sizes.heads ? WeightType::F32 : WeightType::Q4_K;
      linear.parts.push_back({{stack(type, rows, 5120)}, out});
    }
    const Convolution convolved = convolution(op.in, 4, true);
    op.in = convolved.out;
    const Norm norm{
        op.out, normalizer(Normalizer::Kind::rms, width), {}, value(width), sizes.heads};
    const Gate gate{norm.out, gates, 0, Activation::silu, {}, value(width)};
    for (const Operation& one : std::vector<Operation>{linear, convolved, op, norm, gate}) add(one);
  }

  RopeStore store_for(ValueId queries, const State& sizes) {
    return {.queries = queries,
            .keys = value(sizes.heads * sizes.key_size),
            .values = value(sizes.heads * sizes.value_size),
            .rotation = rotation(Rotation::Pairing::halves, 32),
            .state = state(sizes),
            .out = value(program.values[queries].width)};
  }

  /// A global layer, and a last layer that shares its state.
  void add_gemma_attention() {
    constexpr int kWidth = 16 * 512;
    RopeStore store = store_for(value(kWidth), {2, 512});
    store.query_norm = store.key_norm = store.value_norm = normalizer(Normalizer::Kind::rms, 512);
    const Attention own{.queries = store.out, .state = store.state, .out = value(kWidth)};
    const Rotate rotate{value(kWidth, RowSet::kept), 512, store.query_norm, 0,
                        value(kWidth, RowSet::kept)};
    const Attention sharing{
        .queries = rotate.out, .state = store.state, .out = value(kWidth, RowSet::kept)};
    for (const Operation& op : std::vector<Operation>{store, own, rotate, sharing}) add(op);
  }

  /// GLM-4.7-Flash.
  void add_latent_attention() {
    const HeadLinear absorb{value(20 * 192), stack(WeightType::Q8_0, 512, 192, 20),
                            value(20 * 512)};
    const Join join{value(20 * 64), absorb.out, 20, value(20 * 576)};
    const RopeStore store = store_for(join.out, {1, 576, 512, 0, WeightType::Q8_0});
    const Attention attention{.queries = store.out, .state = store.state, .out = value(20 * 512)};
    for (const Operation& op : std::vector<Operation>{absorb, join, store, attention}) add(op);
  }

  void add_attention_with_every_option() {
    RopeStore store = store_for(value(4096), {8, 64});
    store.growth = 0.1F;
    add(store);
    add(Attention{store.out, store.state, 1, 0, false, 128, value(4096), normal(64),
                  normal(size_t{64} * 257)});
  }

  /// Qwen3.8-Flash-Next, between its streams.
  void add_sparse_attention() {
    const ReadStreams read{value(4 * 2560), value(4 * 2560), value(2560)};
    const ChooseBlocks choice{value(4 * 128), value(128),
                              state({.heads = 1, .key_size = 128, .block_size = 4}), value(512)};
    const RopeStore store = store_for(value(24 * 256), {2, 256});
    const Attention attention{.queries = store.out,
                              .state = store.state,
                              .out = value(24 * 256),
                              .blocks = choice.out,
                              .block_size = 4};
    const WriteStreams write{value(2560), value(4), false, read.streams, value(4 * 2560)};
    for (const Operation& op : std::vector<Operation>{read, choice, store, attention, write})
      add(op);
  }

  void add_experts(int count, int chosen, int width, int hidden, bool is_gated) {
    const Route route{
        value(count), true, value(chosen), value(chosen), !is_gated, normal(count), 8, 4};
    Experts op{.in = value(width),
               .experts = route.experts,
               .shares = route.shares,
               .up = stack(WeightType::MXFP4, hidden, width, count),
               .down = stack(WeightType::MXFP4, width, hidden, count),
               .activation = is_gated ? Activation::clamped_silu : Activation::relu_squared,
               .out = value(width),
               .down_bias = Floats(static_cast<size_t>(count) * width)};
    if (is_gated) op.gate = stack(WeightType::MXFP4, hidden, width, count);
    add(route);
    add(op);
  }
};

gpu::Launches launches_of(const Program& program, const cuda::Target& target,
                          const gpu::StepShape& shape) {
  const auto kernels = cuda::make_kernels(target);
  const Capacity capacity{shape.rows[0], shape.rows[2], shape.positions, {1, 1}};
  return gpu::Plan(*kernels, program, whole(program), capacity).encode(shape);
}

gpu::StepShape prompt_of(int rows, int positions) {
  return {{rows, 1, 1}, ceil_div(rows, 64), std::min(rows, 64), std::max(rows, positions), 1, 1, 1};
}

TEST(CudaPlan, DecodingALayerTakesFiveLaunches) {
  std::vector<std::string> names;
  for (const gpu::Launch& launch : launches_of(LargeLayer().program, {kH100}, prompt_of(1, 1024))) {
    names.emplace_back(launch.kernel.name);
  }
  const std::string product = "prepare_and_product_strips";
  EXPECT_THAT(names, ElementsAre(product, "decoding_attention", product, product, product, "gather",
                                 "gather", product, "best_logits"));
}

TEST(CudaPlan, WithoutWgmmaAHopperMultipliesAsAnA100Does) {
  cuda::Chip chip = kH100;
  chip.allows_warpgroups = false;
  EXPECT_EQ(launches_of(LargeLayer().program, {chip}, prompt_of(512, 512))[1].kernel.name,
            "product_halves");
}

TEST(CudaPlan, SmallPartsInFloatsLeaveTheOthersOnTensorCores) {
  std::vector<std::string> names;
  for (const gpu::Launch& launch :
       launches_of(NewerLayers().program, {kH100}, prompt_of(512, 512))) {
    names.emplace_back(launch.kernel.name);
  }
  names.resize(5);
  EXPECT_THAT(names, ElementsAre("prepare", "product_strips", "prepare", "product_wide_warpgroups",
                                 "convolve"));
}

TEST(CudaPlan, AllOfAProductsAdaptersTakeTwoLaunches) {
  for (const int rows : {1, 512}) {
    std::vector<std::string_view> names;
    for (const gpu::Launch& launch :
         launches_of(NewerLayers().program, {kH100}, prompt_of(rows, 512))) {
      if (launch.kernel.name.starts_with("adapt")) names.push_back(launch.kernel.name);
    }
    EXPECT_THAT(names, ElementsAre("adapt_down", "adapt_up"));
  }
}

TEST(CudaPlan, LaunchesOfAnySizeStayWithinEachCardsLimits) {
  const std::array programs = {LargeLayer(64, WeightType::F32).program, LargeLayer().program,
                               LargeLayer(256, WeightType::F16).program, NewerLayers().program};
  for (const cuda::Chip& chip :
       {kRtx2080, kA100, kRtx4090, kH100, kRtx5090, cuda::Chip{87, 1, 163 * 1024}}) {
    for (const Program& program : programs) {
      for (int trial = 0; trial < 36; ++trial) {
        const int rows = 1 << (trial / 2);
        const int positions = trial % 3 == 0 ? 1 << 22 : 4096;
        const gpu::StepShape streams{{rows, rows, rows}, rows, 1, positions, rows, rows, 1};
        for (const gpu::StepShape& shape : {prompt_of(rows, positions), streams}) {
          for (const gpu::Launch& launch : launches_of(program, {chip, trial % 2 == 0}, shape)) {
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
  const NewerLayers newer;
  const std::array programs = {&layer.program, &with_experts.program, &newer.program};
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  const std::vector<int> pages(1024);  // enough for a table of either kind
  for (int trial = 0; trial < 120; ++trial) {
    const Program& program = *programs.at(trial % 3);
    const cuda::Target target{trial % 2 == 0 ? kRtx2080 : kH100, trial % 5 == 0};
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
  const NewerLayers newer;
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
    by_name.emplace("decoding with large heads",
                    launches_of(LargeLayer(256).program, {chip}, prompt_of(1, 1024))[1].kernel);
    // Of the newer layers, the first of each kernel, and each size of those that fill registers.
    for (const int rows : {1, 512}) {
      for (const gpu::Launch& launch : launches_of(newer.program, {chip}, prompt_of(rows, 1024))) {
        std::string name(launch.kernel.name);
        for (const auto& [setting, number] : launch.kernel.settings) {
          const bool is_size = setting == "column_size" ||
                               (setting == "key_size" && name == "attention") ||
                               (setting == "tokens" && name.starts_with("adapt"));
          const bool is_option =
              setting == "by_head" || setting == "limits_groups" || setting == "norms_values";
          if (is_size || (is_option && number != 0))
            name += " " + std::string(setting) + std::to_string(number);
        }
        by_name.emplace(name, launch.kernel);
      }
    }
    EXPECT_GE(by_name.size(), 35);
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
      // Attention has room for the widest heads. If a setting fails to fold, all heads pay for it.
      if (name == "attention") {
        EXPECT_LE(std::stoi(printed.substr(printed.find("Used ") + 5)), 224);
      }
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

TEST_F(CudaFailures, ACacheGrowsWithinItsClaimAndLosesNothingIfItCannot) {
  const Program& program = model_.program;
  const Capacity capacity{
      .rows = 4, .scored_rows = 1, .context = 128, .pages = {1000, 0}, .first_pages = {2}};
  const MemoryNeed need = backend_->measure(program, whole(program), capacity);
  const uint64_t copy_bytes = bytes_for_growing(program, whole(program), capacity, need.page);
  const auto really_free = [] { return cuda_devices(true).front().free_bytes; };
  const uint64_t before = really_free();
  auto segment = backend_->compile(program, whole(program), capacity, {});
  const uint64_t at_first = really_free();
  EXPECT_LE(before - at_first, need.weights + need.workspace + 2 * need.page[0]);
  // Another model is not offered what this one will need.
  {
    const auto another = cuda_backend("", false);
    EXPECT_EQ(another->free_bytes(), really_free() - 998 * need.page[0] - copy_bytes);
  }

  const auto logits_at = [&](int position) {
    const std::vector<int> pages = {1};
    Batch batch;
    batch.keep(batch.add(consecutive(1), position, {pages, pages}), true);
    segment->run(batch, {});
    Floats logits(RandomModel::kVocabulary);
    segment->read(*program.logits, 0, logits);
    return logits;
  };
  logits_at(0);
  const Floats wanted = logits_at(1);
  stage("allocation=2");  // once one layer has grown
  EXPECT_FALSE(segment->hold_pages(0, 500));
  EXPECT_EQ(logits_at(1), wanted);
  stage("");
  EXPECT_TRUE(segment->hold_pages(0, 2));
  EXPECT_EQ(really_free(), at_first);
  EXPECT_TRUE(segment->hold_pages(0, 1000));
  EXPECT_EQ(really_free(), at_first - 998 * need.page[0]);
  EXPECT_EQ(backend_->free_bytes(), really_free());
  EXPECT_EQ(logits_at(1), wanted);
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

TEST_F(CudaFailures, AFerryTakesWhatWasPlannedAndHearsOfAFaultOnEitherThread) {
  const auto cpu = make_cpu_backend({});
  const auto segment = cpu->compile(model_.program, whole(model_.program), {3, 1, 64, {1, 0}}, {});
  auto& host = dynamic_cast<HostSegment&>(*segment);
  auto& gpu = dynamic_cast<FerryGpu&>(*backend_);
  const FerryLoad load{{2, 3, 4}, 3, 2};  // the first queries, keys and values
  const uint64_t before = gpu.free_bytes();
  auto ferry = gpu.make_ferry(model_.program, load, dynamic_cast<HostBackend&>(*cpu));
  EXPECT_EQ(before - gpu.free_bytes(), gpu.measure_ferry(model_.program, load).gpu_bytes);

  const std::vector<int> page = {0};
  Batch batch;
  batch.add(consecutive(3), 0, {page, page});
  host.run(batch, {});
  stage("launch=1");
  // The second time, the sender meets the fault first.
  for (int step = 0; step < 2; ++step) {
    ferry->begin({{2, &host, 3}, {3, &host, 3}, {4, &host, 3}});
    EXPECT_THAT([&] { ferry->run_next(); },
                ThrowsMessage<Error>(HasSubstr(step == 0 ? "ILLEGAL_ADDRESS" : "copy to the GPU")));
  }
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
