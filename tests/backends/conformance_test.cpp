// Every back end against the reference, and against itself under other schedules. Single operations
// are in the files beside this. A new back end joins the list at the end of this file.

#include "backends/conformance.h"

#include <set>

#include "backends/cpu_setups.h"
#include "backends/cuda_setups.h"
#include "backends/vulkan_setups.h"

namespace suri::testing {
namespace {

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
