// OpenCL's part in the conformance suite, and what is particular to it: limits and failures. The
// device is the one that SURI_TEST_OPENCL_DEVICE numbers, or else the first GPU, or else a software
// device.

#include "backends/opencl/opencl.h"

#include <gmock/gmock.h>

#include "backends/conformance.h"
#include "backends/gpu/backend.h"
#include "backends/opencl/context.h"
#include "backends/opencl/encoder.h"
#include "suri/error.h"

namespace suri::testing {
namespace {

std::shared_ptr<opencl::Context> open_opencl() {
  if (const char* number = std::getenv("SURI_TEST_OPENCL_DEVICE")) {
    return std::make_shared<opencl::Context>(std::stoi(number));
  }
  const std::vector<GpuInfo> devices = opencl_devices();
  std::optional<int> best;
  for (int i = 0; i < std::ssize(devices); ++i) {
    if (devices[i].problem.empty() && (!best || devices[i].grade < devices[*best].grade)) best = i;
  }
  return best ? std::make_shared<opencl::Context>(*best) : nullptr;
}

/// One context serves the whole suite, so that each kernel is compiled once. It is closed before
/// the driver's own exit handlers run.
struct SharedOpencl : ::testing::Environment {
  void TearDown() override { context.reset(); }

  std::shared_ptr<opencl::Context> context;
};

SharedOpencl* const kSharedOpencl =
    static_cast<SharedOpencl*>(::testing::AddGlobalTestEnvironment(new SharedOpencl));

template <uint64_t MostBufferBytes>
std::unique_ptr<Backend> make_opencl(int /*threads*/, bool deterministic) {
  std::shared_ptr<opencl::Context>& context = kSharedOpencl->context;
  if (!context) context = open_opencl();
  if (!context) return nullptr;
  opencl::Limits limits = context->device.limits;
  limits.buffer_bytes = std::min(limits.buffer_bytes, MostBufferBytes);
  return gpu::make_backend(context, opencl::make_kernels(limits, deterministic));
}

INSTANTIATE_TEST_SUITE_P(Opencl, Conformance,
                         ::testing::Values(Device{"opencl", make_opencl<UINT64_MAX>, false},
                                           Device{"opencl_small", make_opencl<1 << 20>, false}),
                         device_name);

/// With a few of the suite's own cases, these reach every kernel at sizes that Oclgrind can take.
class SmallCases : public Conformance {};

TEST_P(SmallCases, AModelWithExperts) {
  RandomModel model({.type = WeightType::Q5_1, .experts = 3, .layers = 1});
  for (const int rows : {3, 16}) {
    const auto tokens = model.tokens(rows, RandomModel::kVocabulary);
    EXPECT_LT(relative_error(logits_alone(model.program, *device_, tokens),
                             logits_alone(model.program, *reference_, tokens)),
              kCacheError);
  }
}

TEST_P(SmallCases, AttentionToManyPagesAndToChosenBlocks) {
  pages_ = {2};
  AttentionProgram p(1, {1, 4});
  const ChooseBlocks choice{p.value(2), p.value(2),
                            p.state({.heads = 1, .key_size = 2, .block_size = 16}), p.value(5)};
  Attention sparse = p.attention;
  sparse.blocks = choice.out;
  sparse.block_size = 16;
  sparse.out = p.value(4);
  p.add(choice);
  p.add(sparse);
  // One page stands for more than there are parts.
  std::vector<int> pages(17, 0);
  pages.push_back(1);
  std::vector<Batch> batches(2);
  batches[0].add(std::vector<Token>(kPageTokens), 0, {pages});
  batches[1].add(std::vector<Token>(3), 17 * kPageTokens, {pages});
  compare(p, batches, {p.attention.out, sparse.out}, kCacheError);
}

TEST_P(SmallCases, TheLargestHeadOfTheLeastLocalMemory) {
  pages_ = {1};
  AttentionProgram p(3, {1, 32, 32, 0, WeightType::Q8_0, WeightType::Q8_0});
  const std::vector<int> page = {0};
  Batch batch;
  batch.add(std::vector<Token>(3), 0, {page});
  compare(p, {&batch, 1}, {p.attention.out}, kCacheError);
}

TEST_P(SmallCases, OperationsByChannel) {
  pages_ = {1, 1};
  RandomProgram p;
  const Convolution convolution = p.convolution(p.value(5), 3, true);
  const Gate gate{convolution.out, p.value(5), 0, Activation::silu, {}, p.value(5)};
  const Clamp clamp{gate.out, -1, 1, p.value(5)};
  const Overlay overlay{clamp.out, p.value(5), true, p.value(5)};
  const Join join{overlay.out, p.value(5), 1, p.value(10)};
  const ReadStreams read{join.out, p.value(10), p.value(5)};
  const WriteStreams write{read.out, p.value(2), false, join.out, p.value(10)};
  for (const Operation& op :
       std::vector<Operation>{convolution, gate, clamp, overlay, join, read, write}) {
    p.add(op);
  }
  const std::vector<int> snapshots = {kNoPage, kNoPage, kNoPage, 0};
  Batch batch;
  batch.add(std::vector<Token>(3), 0, {{}, snapshots});
  batch.spans[1] = {1, 2};
  compare(p, {&batch, 1}, {write.out}, kFloatError);
}

INSTANTIATE_TEST_SUITE_P(Opencl, SmallCases,
                         ::testing::Values(Device{"opencl", make_opencl<UINT64_MAX>, false}),
                         device_name);

class OpenclTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!context_) GTEST_SKIP() << "OpenCL is not tested: there is no device";
    op_ = {p_.value(64), {{{p_.weight(WeightType::F32, kWidth, 64)}, p_.value(kWidth)}}};
    p_.add(op_);
    p_.program.hidden = op_.parts[0].out;
    backend_ = gpu::make_backend(context_, opencl::make_kernels(context_->device.limits, false));
  }

  std::unique_ptr<Segment> compile() {
    return backend_->compile(p_.program, whole(p_.program), {.rows = kRows, .context = kRows}, {});
  }

  Floats run(Segment& segment) {
    Batch batch;
    batch.add(std::vector<Token>(kRows), 0, {});
    segment.write(op_.in, inputs_);
    segment.run(batch, {});
    Floats out(size_t{kRows} * kWidth);
    segment.read(op_.parts[0].out, 0, out);
    return out;
  }

  static auto fails_with(const char* text) {
    return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(text));
  }

  static constexpr int kRows = 64;
  static constexpr int kWidth = 128;

  std::shared_ptr<opencl::Context> context_ = open_opencl();
  std::unique_ptr<Backend> backend_;
  RandomProgram p_;
  Linear op_;
  Floats inputs_ = p_.normal(size_t{64} * kRows);
};

TEST_F(OpenclTest, AMissingDeviceIsNamed) {
  EXPECT_THAT([] { make_opencl_backend({.device = 99}); }, fails_with("no device opencl:99"));
}

TEST_F(OpenclTest, WhatLocalMemoryCannotHoldIsDeclined) {
  opencl::Limits limits = context_->device.limits;
  limits.local_bytes = 8192;
  const auto backend = gpu::make_backend(context_, opencl::make_kernels(limits, false));
  for (const int size : {160, 161}) {
    const AttentionProgram p(1, {1, size});
    EXPECT_EQ(backend->supports(p.program, p.attention), size == 160);
  }
}

TEST_F(OpenclTest, ASlowGridIsCutIntoLaunches) {
  static int launches = 0;
  const auto segment = compile();
  context_->device.limits.launch_work = 64.0 * kWidth * kRows / 4;
  context_->calls.enqueue_nd_range_kernel = [](auto... arguments) {
    ++launches;
    return opencl::api().enqueue_nd_range_kernel(arguments...);
  };
  const Floats got = run(*segment);
  EXPECT_EQ(launches, 4);
  const auto reference = make_reference_backend(1);
  EXPECT_LE(relative_error(got, run(*reference->compile(p_.program, whole(p_.program), {}, {}))),
            kFloatError);
}

TEST_F(OpenclTest, MemoryThatFailsAtFirstUseFailsTheLoadAndIsGivenBack) {
  context_->device.info.grade = GpuInfo::Grade::discrete;  // whose free memory is only counted
  const uint64_t before = backend_->free_bytes();
  context_->calls.enqueue_write_buffer = [](auto...) { return -4; };
  EXPECT_THAT([&] { compile(); }, fails_with("the device is out of memory"));
  context_->calls = opencl::api();
  auto segment = compile();
  const MemoryNeed need =
      backend_->measure(p_.program, whole(p_.program), {.rows = kRows, .context = kRows});
  EXPECT_GT(before - backend_->free_bytes(), need.weights);
  EXPECT_LE(before - backend_->free_bytes(), need.weights + need.workspace);
  segment.reset();
  EXPECT_EQ(backend_->free_bytes(), before);
}

TEST_F(OpenclTest, AFailedLaunchFailsEveryLaterStep) {
  const auto segment = compile();
  context_->calls.enqueue_nd_range_kernel = [](auto...) { return -5; };
  EXPECT_THAT([&] { run(*segment); }, fails_with("cannot run the kernel product_tile"));
  context_->calls.enqueue_nd_range_kernel = [](auto...) { return 0; };
  EXPECT_THAT([&] { run(*segment); }, fails_with("the device has failed"));
}

TEST_F(OpenclTest, ACompilersComplaintIsPassedOn) {
  context_->device.limits.threads = -1;
  EXPECT_THAT([&] { run(*compile()); }, fails_with("products.cl"));
}

}  // namespace
}  // namespace suri::testing
