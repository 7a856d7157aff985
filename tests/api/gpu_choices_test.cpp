#include "api/gpu_choices.h"

#include "base/error.h"
#include "base/scratch_folder.h"

namespace suri {
namespace {

/// It is only named, and given a made-up speed.
struct NamedGpu : Backend {
  explicit NamedGpu(std::string text) : text(std::move(text)) {}

  std::string name() const override { return text; }
  bool is_gpu() const override { return true; }
  uint64_t free_bytes() const override { return 0; }
  bool supports(const Program&, const Operation&) const override { return false; }
  MemoryNeed measure(const Program&, const Cut&, const Capacity&) const override { return {}; }
  std::unique_ptr<Segment> compile(const Program&, const Cut&, const Capacity&,
                                   const Progress&) override {
    return nullptr;
  }

  std::string text;
};

class GpuChoices : public ScratchFolder {
 protected:
  GpuChoices() {
    set_log_handler([this](LogLevel, std::string_view line) { last_line_ = line; });
  }
  ~GpuChoices() override {
    set_log_handler([](LogLevel, std::string_view) {});
  }

  /// The CPU and the kernels with matrices have the usual speed, and the others `other`.
  Timings timings(Speed other, const std::string& build) {
    return {{folder_, build}, [other, this](Backend& device) {
              ++timed_;
              if (other.prompt == 0) fail("there is no memory");
              return device.is_gpu() && device.name() != kMatrices ? other : Speed{1, 6};
            }};
  }

  bool takes_gpu(Speed speed, const std::string& build, const LoadOptions& options = {},
                 int threads = 1) {
    NamedGpu gpu("vulkan:1 (small)");
    return is_worth_using(gpu, options, threads, timings(speed, build));
  }

  std::string kernels(Speed plain, const std::string& build) {
    return with_faster_kernels(
               std::make_unique<NamedGpu>(kMatrices),
               [] { return std::make_unique<NamedGpu>("plain"); }, timings(plain, build))
        ->name();
  }

  bool said(std::string_view text) const { return last_line_.find(text) != std::string::npos; }

  static constexpr const char* kMatrices = "vulkan:0 (large, cooperative matrices)";
  int timed_ = 0;
  std::string last_line_;
};

TEST_F(GpuChoices, AnIntegratedGpuMustBeClearlyFasterOverAPromptAndItsReply) {
  EXPECT_TRUE(takes_gpu({0.3, 6.5}, "a"));
  EXPECT_TRUE(said("--device cpu overrides"));
  EXPECT_FALSE(takes_gpu({0.3, 12}, "b"));
  EXPECT_TRUE(said("1.32 times as long") && said("--device vulkan:1 overrides"));
  EXPECT_FALSE(takes_gpu({3, 3}, "c"));
  EXPECT_FALSE(takes_gpu({0.9, 5.4}, "d"));
}

TEST_F(GpuChoices, AChoiceStandsUntilTheThreadsChange) {
  EXPECT_FALSE(takes_gpu({2, 12}, "a"));
  EXPECT_FALSE(takes_gpu({0.1, 1}, "a"));
  EXPECT_EQ(timed_, 2);
  EXPECT_TRUE(takes_gpu({0.1, 1}, "a", {}, 2));
}

TEST_F(GpuChoices, StatedLayersAndDeterministicAnswersNeedNoClock) {
  LoadOptions options;
  options.deterministic = true;
  EXPECT_FALSE(takes_gpu({0.1, 1}, "a", options));
  options.gpu_layers = 5;
  EXPECT_TRUE(takes_gpu({2, 12}, "a", options));
  EXPECT_EQ(timed_, 0);
}

TEST_F(GpuChoices, MatricesAreLeftOnlyIfTheyAreClearlySlower) {
  EXPECT_EQ(kernels({0.9, 6}, "a"), kMatrices);
  EXPECT_TRUE(said("SURI_GPU_WITHOUT=matrices"));
  EXPECT_EQ(kernels({0.5, 6}, "b"), "plain");
  EXPECT_EQ(kernels({9, 6}, "b"), "plain");
  EXPECT_TRUE(said("SURI_GPU_WITH=matrices"));
  EXPECT_EQ(timed_, 4);
}

TEST_F(GpuChoices, ATimingThatFailsKeepsTheMatricesAndIsTriedAgain) {
  EXPECT_EQ(kernels({}, "a"), kMatrices);
  EXPECT_TRUE(said("there is no memory"));
  EXPECT_EQ(kernels({0.5, 6}, "a"), "plain");
}

}  // namespace
}  // namespace suri
