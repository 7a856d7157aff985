#include "runtime/speed.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/stopwatch.h"
#include "quant/encode.h"
#include "suri/cancel.h"

namespace suri {
namespace {

/// A chain of square matrices, with a norm before each.
struct Workload {
  double weights() const { return static_cast<double>(width) * width * matrices; }

  int width;
  int matrices;
  int rows;
};

/// Small work is unfair to a fast device: launches take most of its time, and the weights stay in a
/// processor's cache. So each device gets the largest of these that it does briefly. All prompts
/// have more than 64 rows, to meet the kernels for long ones.
constexpr std::array<Workload, 5> kPromptLoads = {
    {{512, 1, 128}, {2048, 1, 128}, {4096, 1, 256}, {4096, 3, 512}, {4096, 12, 512}}};
constexpr std::array<Workload, 4> kDecodingLoads = {
    {{512, 1, 1}, {2048, 1, 1}, {4096, 2, 1}, {4096, 12, 1}}};
/// A larger workload is tried if, at the last one's rate, its step would take less than this.
constexpr double kLongestTimedStep = 0.1;
/// The best step counts, among those that fill this time. A GPU needs some to raise its clock.
constexpr double kSettlingSeconds = 0.15;
constexpr int kFewestTimedSteps = 3;
constexpr int kMostTimedSteps = 200;
constexpr WeightType kTimedType = WeightType::Q4_K;
constexpr int kTimedTokens = 64;

/// One matrix of the largest size. Every weight of a workload reads it, and a device copies each.
std::vector<std::byte> timed_weights() {
  constexpr int kDistinctBlocks = 61;
  const TypeInfo& info = type_info(kTimedType);
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): any numbers will do
  std::vector<float> values(static_cast<size_t>(kDistinctBlocks) * info.block_values);
  for (float& value : values) value = static_cast<float>(random() % 201) / 1000 - 0.1F;
  std::vector<std::byte> blocks(static_cast<size_t>(kDistinctBlocks) * info.block_bytes);
  quantize(kTimedType, values, blocks.data());
  const int width = kPromptLoads.back().width;
  std::vector<std::byte> bytes;
  while (bytes.size() < info.bytes(width) * width) {
    bytes.insert(bytes.end(), blocks.begin(), blocks.end());
  }
  return bytes;
}

Program timed_program(const Workload& load, const std::byte* data) {
  Program program;
  const auto weight = [&](int rows) {
    program.weights.push_back({kTimedType, 1, rows, load.width, data});
    return static_cast<WeightId>(program.weights.size()) - 1;
  };
  const auto value = [&] { return program.add_value(load.width, RowSet::tokens); };
  ValueId x = value();
  program.instructions.push_back({Embed{.tokens = weight(kTimedTokens), .out = x}, "table"});
  for (int i = 0; i < load.matrices; ++i) {
    const Norm norm{x, {.epsilon = 1e-5F, .gain = std::vector<float>(load.width, 1)}, {}, value()};
    x = value();
    program.instructions.push_back({norm, "norm"});
    program.instructions.push_back(
        {Linear{.in = norm.out, .parts = {{{weight(load.width)}, x}}}, "product"});
  }
  program.lent = {x};
  return program;
}

/// A workload, ready to run on a device.
class TimedSteps {
 public:
  TimedSteps(const Workload& load, const std::byte* data)
      : program_(timed_program(load, data)),
        cut_(Cut::of(program_, 0, program_.instructions.size())),
        capacity_{load.rows, 1, load.rows, {pages_for(load.rows)}},
        pages_(pages_for(load.rows)),
        last_row_(load.width) {
    std::iota(pages_.begin(), pages_.end(), 0);
    std::vector<Token> tokens(load.rows);
    for (int row = 0; row < load.rows; ++row) tokens[row] = row % kTimedTokens;
    batch_.add(tokens, 0, {pages_});
  }

  bool is_small_for(const Backend& device) const {
    const MemoryNeed need = device.measure(program_, cut_, capacity_);
    return need.weights + need.workspace < device.free_bytes() / 2;
  }

  /// The first step compiles kernels and touches memory, so it is not timed.
  void load(Backend& device) {
    segment_ = device.compile(program_, cut_, capacity_, {});
    step();
  }

  void step() {
    CancelScope::check();
    segment_->run(batch_, {});
    segment_->read(program_.lent.front(), capacity_.rows - 1, last_row_);
  }

 private:
  Program program_;
  Cut cut_;
  Capacity capacity_;
  std::vector<int> pages_;
  std::vector<float> last_row_;
  Batch batch_;
  std::unique_ptr<Segment> segment_;
};

double seconds_a_weight(Backend& device, std::span<const Workload> loads, const std::byte* data,
                        const StepTimer& timer) {
  const auto work = [](const Workload& load) { return load.weights() * load.rows; };
  for (size_t i = 0;; ++i) {
    TimedSteps steps(loads[i], data);
    // Settling for smaller work would give an unfair result, which would be remembered.
    if (!steps.is_small_for(device))
      fail("{} has too little free memory to be timed", device.name());
    steps.load(device);
    const double growth = i + 1 < loads.size() ? work(loads[i + 1]) / work(loads[i]) : INFINITY;
    const auto may_grow = [&](double seconds) { return seconds * growth < kLongestTimedStep; };
    double best = INFINITY;
    double spent = 0;
    for (int count = 0; count < kMostTimedSteps && !may_grow(best); ++count) {
      if (count >= kFewestTimedSteps && spent >= kSettlingSeconds) break;
      const double seconds = timer([&] { steps.step(); });
      best = std::min(best, seconds);
      spent += seconds;
    }
    if (!may_grow(best)) return best / work(loads[i]);
  }
}

double clock_seconds(const std::function<void()>& step) {
  Stopwatch watch;
  step();
  return watch.lap();
}

}  // namespace

Speed measure_speed(Backend& device, const StepTimer& timer) {
  const std::vector<std::byte> data = timed_weights();
  const StepTimer used = timer ? timer : clock_seconds;
  return {seconds_a_weight(device, kPromptLoads, data.data(), used),
          seconds_a_weight(device, kDecodingLoads, data.data(), used)};
}

Race run_race(const Findings& findings, const std::string& question,
              const std::function<Speed()>& favourite, const std::function<Speed()>& challenger) {
  Race race;
  const std::string percent = findings.timed_answer(question, [&] {
    race.is_new = true;
    const double usual = favourite().request_seconds();
    return std::to_string(std::llround(100 * challenger().request_seconds() / usual));
  });
  int64_t number = 100;
  std::from_chars(percent.data(), percent.data() + percent.size(), number);
  race.ratio = static_cast<double>(number) / 100;
  return race;
}

}  // namespace suri
